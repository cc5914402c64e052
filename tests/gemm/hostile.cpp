#include "gemm/hostile.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "numeric/format.hpp"
#include "tensor/storage.hpp"

namespace fp4lab::test {
namespace {

using detail::Index;
using numeric::Format;

int between(std::mt19937_64& random, Index least, Index most) {
  return static_cast<int>(least + static_cast<Index>(random() % (most - least + 1)));
}

bool one_in(std::mt19937_64& random, int chances) {
  return chances > 0 && random() % chances == 0;
}

template <class T>
T one_of(std::mt19937_64& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

/// Magnitudes whose exponent fields lie around a centre.
struct Magnitudes {
  Format format;
  int centre;
  int spread;
  int special_chances;

  Magnitudes(std::mt19937_64& random, const Format& of, int specials)
      : format(of),
        centre(1 << format.exponent_bits >> 1),
        spread(one_of(random, {0, 1, 3, 6, 9, 14, 255})),
        special_chances(specials) {
    // A quarter of the way from an end, a product of two lies at the edge of FP32's range.
    if (one_in(random, 2)) centre = centre * between(random, 0, 4) / 2 + between(random, -4, 4);
  }

  std::uint32_t draw(std::mt19937_64& random) const {
    const std::uint32_t largest = numeric::max_code(format);
    if (numeric::has_nan(format) && one_in(random, special_chances)) {
      return one_in(random, 2) ? largest + 1 : numeric::magnitude_mask(format);
    }
    const int top = static_cast<int>(largest >> format.mantissa_bits);
    const int field =
        between(random, std::clamp(centre - spread, 0, top), std::clamp(centre + spread, 0, top));
    const int fraction = between(random, 0, (1 << format.mantissa_bits) - 1);
    return std::min(static_cast<std::uint32_t>(field << format.mantissa_bits | fraction), largest);
  }
};

/// From `lag` on, each value repeats the one that far before it, times `sign`.
struct Echo {
  Index lag = 0;
  int sign = 1;
};

void draw_elements(std::mt19937_64& random, Echo echo, HostileOperand& operand) {
  const Format& format = operand.tensor.scheme.spec().element;
  const Storage storage = storage_of(operand.tensor.scheme, operand.tensor.shape);
  const Magnitudes magnitudes(random, format, one_of(random, {0, 0, 0, 400}));
  const std::uint32_t sign = numeric::magnitude_mask(format) + 1;
  const int zero_groups = one_of(random, {0, 0, 5, 2});
  const int non_zeros = one_of(random, {1, 1, 2, 12});
  const bool signs = !one_in(random, 5);
  operand.tensor.codes.assign(storage.rows * storage.code_row_bytes, 0);
  for (Index row = 0; row < storage.rows; ++row) {
    bool zero_group = false;
    for (Index col = 0; col < storage.cols; ++col) {
      if (col % 16 == 0) zero_group = one_in(random, zero_groups);
      std::uint32_t code = !zero_group && one_in(random, non_zeros) ? magnitudes.draw(random) : 0;
      if (signs && one_in(random, 2)) code |= sign;
      if (echo.lag > 0 && col / echo.lag % 3 == 1) {
        code = detail::read_code(operand.tensor.codes, storage, row, col - echo.lag);
        if (echo.sign < 0) code ^= sign;
      }
      detail::write_code(operand.tensor.codes, storage, row, col, code);
      operand.elements.push_back(numeric::decode(format, code));
    }
  }
}

void draw_scales(std::mt19937_64& random, Echo echo, HostileOperand& operand) {
  const detail::SchemeSpec& spec = operand.tensor.scheme.spec();
  const Storage storage = storage_of(operand.tensor.scheme, operand.tensor.shape);
  operand.scales.assign(operand.elements.size(), 1);
  if (!spec.scale) return;
  const Magnitudes magnitudes(random, *spec.scale, one_of(random, {0, 0, 0, 60}));
  const Index lag = echo.lag / spec.block.cols;
  operand.tensor.scales.assign(storage.scale_bytes, 0);
  for (Index block = 0; block < storage.scale_rows * storage.scale_cols; ++block) {
    const Index place = block % storage.scale_cols;
    const std::uint32_t bits =
        lag > 0 && place / lag % 3 == 1
            ? detail::read_scale_bits(operand.tensor.scales, storage, block - lag)
            : magnitudes.draw(random);
    detail::write_scale_bits(operand.tensor.scales, storage, block, bits);
    const Index first = place * spec.block.cols;
    std::fill_n(&operand.scales[block / storage.scale_cols * storage.cols + first],
                std::min(spec.block.cols, storage.cols - first),
                numeric::decode(*spec.scale, bits));
  }
}

HostileOperand draw_operand(std::mt19937_64& random, const std::string& scheme, const Shape& shape,
                            Echo echo) {
  HostileOperand operand{{Scheme(scheme), shape}};
  draw_elements(random, echo, operand);
  draw_scales(random, echo, operand);
  return operand;
}

float draw_addend(std::mt19937_64& random, double sum) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (one_in(random, 8)) {
    return one_of(random, {0.0F, -0.0F, 0x1p-149F, -0x1.8p-130F, numeric::kFloatMax,
                           -numeric::kFloatMax, kInfinity, -kInfinity, std::nanf("")});
  }
  const double fraction = one_in(random, 4) ? -1 : between(random, -999999, 999999) / 777777.0;
  const double value = std::ldexp(sum * fraction, one_in(random, 2) ? 0 : between(random, -40, 40));
  return std::abs(value) <= numeric::kFloatMax ? static_cast<float>(value) : 1;
}

}  // namespace

HostileProduct draw_hostile(std::mt19937_64& random, const std::string& a_scheme,
                            const std::string& b_scheme, std::int64_t most_rows,
                            std::int64_t most_depth) {
  const Index m = between(random, 1, most_rows);
  const Index n = between(random, 1, most_rows);
  const Index k = between(random, 1, one_in(random, 2) ? 128 : most_depth);
  const Index lag = one_of(random, {0, 0, 0, 1, 8, 16, 32, 64});
  HostileProduct product{m, n, k, draw_operand(random, a_scheme, {m, k}, {lag, -1}),
                         draw_operand(random, b_scheme, {n, k}, {lag, 1})};
  product.c.resize(m * n);
  if (one_in(random, 2)) return product;
  for (Index at = 0; at < m * n; ++at) {
    double sum = 0;
    for (Index i = at / n * k, j = at % n * k, left = k; left > 0; ++i, ++j, --left) {
      sum +=
          product.a.elements[i] * product.a.scales[i] * product.b.elements[j] * product.b.scales[j];
    }
    product.c[at] = draw_addend(random, sum);
  }
  return product;
}

}  // namespace fp4lab::test
