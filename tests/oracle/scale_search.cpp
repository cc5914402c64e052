// 4over6 and `best`: the end of section 3.
#include <algorithm>
#include <cmath>
#include <vector>

#include "oracle/formulas.hpp"

namespace fp4lab::oracle {
namespace {

constexpr std::int64_t kCell = 16;

std::vector<Fp32> scales_to_try(const Scheme& scheme, Fp32 v) {
  const Fp32 first = rounded_scale(scheme, v);
  if (is_four_over_six(scheme.rule)) return {first, rounded_scale(scheme, v * 1.5F)};

  // FP32's range with w mantissa bits. From B/2 up, all its values are normal.
  const Format& format = scheme.scale.value();
  const Format coarse = {Format::Kind::ieee, false, 8, std::min(format.mantissa_bits, 4), 127};
  const Fp32 raised = std::max(first, Fp32::from(smallest_positive(format)));
  const Fp32 clamped = std::clamp(raised, power_of_two(-125), power_of_two(126));
  const Code centre = encode(coarse, clamped.value(), Rounding::toward_zero);
  const Code octave = Code{1} << coarse.mantissa_bits;

  std::vector<Fp32> scales = {first};
  for (Code c = centre - octave; c <= centre + octave; ++c) {
    scales.push_back(rounded_scale(scheme, Fp32::from(decode(coarse, c))));
  }
  return scales;
}

/// The scheme that the trials quantize and decode with.
Scheme for_trials(Scheme scheme) {
  scheme.prescale.reset();
  if (scheme.rounding == Rounding::stochastic || scheme.rounding == Rounding::stochastic_8) {
    scheme.rounding = Rounding::nearest_even;
  }
  return scheme;
}

Grid<Fp32> errors_of(const Scheme& scheme, const Level& level, const Grid<Fp32>& block, Fp32 a,
                     Fp32 s) {
  const Fp32 d = decoding_factor(scheme, level, s);
  const Fp32 normalizer = power_of_two(a == 0 ? 126 : -std::clamp(floor_log2(a), -126, 126));
  const auto error_of = [&](Fp32 x) {
    const Code code = element_code(scheme, scaled_value(scheme, level, s, x), 0);
    const Fp32 q = static_cast<float>(decode(scheme.element, code));
    if (scheme.rule == Rule::best) {
      const Fp32 e = (q * d - x) * normalizer;
      return e * e;
    }
    const Fp32 e =
        stores_amax(scheme) ? ((q * s) * level.amax) / largest_product(scheme) - x : q * d - x;
    return scheme.rule == Rule::four_over_six_mae ? abs(e) : e * e;
  };
  Grid<Fp32> errors(block.rows, block.cols);
  std::ranges::transform(block.items, errors.items.begin(), error_of);
  return errors;
}

Fp32 sum_of_cell(const Grid<Fp32>& cell) {
  std::vector<Fp32> sums(kCell);
  for (std::int64_t row = 0; row < kCell; ++row) {
    for (std::int64_t col = 0; col < kCell; ++col) sums[row] = sums[row] + cell(row, col);
  }
  for (std::int64_t half = kCell / 2; half > 0; half /= 2) {
    for (std::int64_t i = 0; i < half; ++i) sums[i] = sums[i] + sums[i + half];
  }
  return sums[0];
}

double sum_of_block(const Grid<Fp32>& errors) {
  double sum = 0;
  for (std::int64_t top = 0; top < errors.rows; top += kCell) {
    for (std::int64_t left = 0; left < errors.cols; left += kCell) {
      sum = add_in_fp64(sum, sum_of_cell(window(errors, top, left, kCell, kCell)).value());
    }
  }
  return sum;
}

}  // namespace

Fp32 searched_scale(const Scheme& scheme, const Level& level, const Grid<Fp32>& block, Fp32 a,
                    Fp32 v) {
  const Scheme trial = for_trials(scheme);
  const std::vector<Fp32> scales = scales_to_try(scheme, v);
  std::vector<double> errors;
  errors.reserve(scales.size());
  for (const Fp32 s : scales) errors.push_back(sum_of_block(errors_of(trial, level, block, a, s)));

  std::size_t winner = 0;
  for (std::size_t i = 1; i < scales.size(); ++i) {
    if (errors[i] < errors[winner]) winner = i;
  }
  return scales[winner];
}

}  // namespace fp4lab::oracle
