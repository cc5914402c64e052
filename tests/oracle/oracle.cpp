// The walk over a tensor: loading, blocks, non-finite values and what is stored.
#include "oracle/oracle.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <optional>

#include "oracle/formulas.hpp"
#include "oracle/hadamard.hpp"
#include "oracle/random_bits.hpp"

namespace fp4lab::oracle {
namespace {

constexpr std::uint32_t kFp32Nan = 0x7FC00000;

struct BlockSize {
  std::int64_t rows;
  std::int64_t cols;
};

struct BlockScale {
  Fp32 s = 1;
  std::optional<Fp32> k{};                // in the FP8 recipe
  std::optional<Format> quotient_type{};  // in compressed-tensors' FP8
};

BlockSize block_size(const Scheme& scheme, const Grid<Code>& codes) {
  // `scale=none` names no block, and under `global=row` each row still has its own level.
  const std::int64_t all_rows = scheme.global == Global::row ? 1 : codes.rows;
  return {scheme.block_rows.value_or(std::max<std::int64_t>(all_rows, 1)),
          scheme.block_cols.value_or(std::max<std::int64_t>(codes.cols, 1))};
}

Grid<Fp32> load(const Scheme& scheme, const Format& input_type, const Grid<double>& input) {
  Grid<Fp32> values(input.rows, input.cols);
  std::ranges::transform(input.items, values.items.begin(), Fp32::from);
  if (scheme.transposed) values = transposed(values);
  if (scheme.rht == 0) return values;
  values = window(values, 0, 0, values.rows, pieces(values.cols, scheme.rht) * scheme.rht);
  apply_hadamard(scheme, input_type, values);
  return values;
}

Grid<Fp32> with_zeros_for_non_finite(Grid<Fp32> values) {
  std::ranges::replace_if(values.items, std::not_fn(is_finite), Fp32(0));
  return values;
}

Fp32 largest_magnitude(const Grid<Fp32>& values) {
  Fp32 result = 0;
  for (const Fp32 x : values.items) result = std::max(result, abs(x));
  return result;
}

/// One for each row under `global=row`, and otherwise one in all.
std::vector<Level> levels_of(const Scheme& scheme, const Format& input_type,
                             const Grid<Fp32>& values) {
  if (scheme.global != Global::row) {
    return {second_level(scheme, input_type, scheme.amax.value_or(largest_magnitude(values)))};
  }
  std::vector<Level> levels;
  for (std::int64_t row = 0; row < values.rows && values.cols > 0; ++row) {
    const Fp32 amax = largest_magnitude(window(values, row, 0, 1, values.cols));
    levels.push_back(second_level(scheme, input_type, amax));
  }
  return levels;
}

void store_level(const Scheme& scheme, const Level& level, Quantized& result) {
  if (scheme.prescale) {
    result.tensor_scale.push_back(
        std::min(level.decoding * scheme.prescale->inverse, kMax).value());
  } else if (scheme.global != Global::none) {
    result.tensor_scale.push_back(level.decoding.value());
  }
  if (stores_amax(scheme)) result.amax.push_back(level.amax.value());
  if (stores_global_scale(scheme)) result.global_scale.push_back(level.encoding.value());
}

Level stored_level(const Scheme& scheme, const Quantized& tensor, std::int64_t row) {
  const std::int64_t index = scheme.global == Global::row ? row : 0;
  Level level;
  if (!tensor.tensor_scale.empty()) level.decoding = tensor.tensor_scale.at(index);
  if (stores_amax(scheme)) level.amax = tensor.amax.at(index);
  if (stores_global_scale(scheme)) level.encoding = tensor.global_scale.at(index);
  return level;
}

BlockScale block_scale(const Scheme& scheme, const Format& input_type, const Level& level,
                       const Grid<Fp32>& block) {
  if (!scheme.scale) return {};
  const bool calibrated = scheme.amax && one_block_covers_tensor(scheme);
  const Fp32 a = calibrated ? *scheme.amax : largest_magnitude(block);
  if (is_fp8_recipe(scheme)) {
    const Fp32 k = fp8_recipe_multiplier(scheme, input_type, a);
    return {1 / k, k};
  }
  if (gives_powers_of_two(scheme.rule)) return {power_of_two_scale(scheme, level, a)};
  const Fp32 v = unrounded_scale(scheme, input_type, level, a);
  if (scheme.dialect == Dialect::compressed_tensors && scheme.scale == kFp32 &&
      scheme.global == Global::none && scheme.rule == Rule::nearest && width(input_type) == 16) {
    return {.s = v == 0 ? power_of_two(-input_type.mantissa_bits) : v, .quotient_type = input_type};
  }
  if (scheme.rule == Rule::nearest || scheme.rule == Rule::up) return {rounded_scale(scheme, v)};
  return {searched_scale(scheme, level, block, a, v)};
}

Code quantize_value(const Scheme& scheme, const Level& level, const BlockScale& scale, Fp32 x,
                    std::uint32_t random) {
  if (searches_elements(scheme)) return closest_element(scale.s, x);
  Fp32 p = scale.k ? x * *scale.k : scaled_value(scheme, level, scale.s, x);
  if (const auto& type = scale.quotient_type)
    p = Fp32::from(decode(*type, encode(*type, p.value(), Rounding::nearest_even)));
  return element_code(scheme, scheme.prescale ? p * scheme.prescale->factor : p, random);
}

bool has_ggml_e4m3_scales(const Scheme& scheme) {
  return scheme.dialect == Dialect::ggml && scheme.scale == kE4M3;
}

Code non_finite_code(const Format& element, float x) {
  const bool is_infinity = std::isinf(x);
  if (!has_nan(element)) return with_sign(element, largest_code(element), is_infinity && x < 0);
  if (is_infinity && element.kind == Format::Kind::ieee) {
    return with_sign(element, largest_code(element) + 1, x < 0);
  }
  return nan_code(element);
}

void mark_non_finite(const Scheme& scheme, const Grid<Fp32>& values, Quantized& result) {
  const BlockSize size = block_size(scheme, result.codes);
  const std::int64_t unpadded_cols = scheme.transposed ? result.rows : result.cols;
  const bool scale_shows_it = !has_nan(scheme.element) && scheme.scale && has_nan(*scheme.scale) &&
                              !has_ggml_e4m3_scales(scheme);
  for (std::int64_t row = 0; row < values.rows; ++row) {
    for (std::int64_t col = 0; col < values.cols; ++col) {
      if (is_finite(values(row, col))) continue;
      if (col < unpadded_cols) ++result.non_finite;
      result.codes(row, col) = non_finite_code(scheme.element, values(row, col).value());
      if (!scale_shows_it) continue;
      const Format storage = scale_storage(scheme);
      result.scales(row / size.rows, col / size.cols) =
          storage == kFp32 ? kFp32Nan : nan_code(storage);
    }
  }
}

Fp32 stored_scale(const Scheme& scheme, Code code) {
  if (scheme.scale == kE4M3) code %= sign_bit(kE4M3);
  if (has_ggml_e4m3_scales(scheme) && code == nan_code(kE4M3)) return 0;
  return static_cast<float>(decode(scale_storage(scheme), code));
}

}  // namespace

Format scale_storage(const Scheme& scheme) {
  return width(scheme.scale.value()) > 8 ? kFp32 : scheme.scale.value();
}

Quantized quantize(const Scheme& scheme, const Format& input_type, const Grid<double>& input) {
  const Grid<Fp32> loaded = load(scheme, input_type, input);
  const Grid<Fp32> values = with_zeros_for_non_finite(loaded);
  const std::vector<Level> levels = levels_of(scheme, input_type, values);

  Quantized result;
  result.rows = input.rows;
  result.cols = input.cols;
  result.codes = {values.rows, values.cols};
  const BlockSize size = block_size(scheme, result.codes);
  if (scheme.scale)
    result.scales = {pieces(values.rows, size.rows), pieces(values.cols, size.cols)};
  for (const Level& level : levels) store_level(scheme, level, result);

  for (std::int64_t top = 0; top < values.rows && values.cols > 0; top += size.rows) {
    const Level& level = levels.at(scheme.global == Global::row ? top : 0);
    for (std::int64_t left = 0; left < values.cols; left += size.cols) {
      // A partial block's padding adds nothing to a maximum or an error, so it is left out.
      const Grid<Fp32> block = window(values, top, left, std::min(size.rows, values.rows - top),
                                      std::min(size.cols, values.cols - left));
      const BlockScale scale = block_scale(scheme, input_type, level, block);
      if (scheme.scale) {
        result.scales(top / size.rows, left / size.cols) =
            encode(scale_storage(scheme), scale.s.value(), Rounding::nearest_even);
      }
      for (std::int64_t row = top; row < top + block.rows; ++row) {
        for (std::int64_t col = left; col < left + block.cols; ++col) {
          const std::uint32_t random = rounding_bits(scheme, row, col, values.cols);
          result.codes(row, col) = quantize_value(scheme, level, scale, values(row, col), random);
        }
      }
    }
  }
  mark_non_finite(scheme, loaded, result);
  return result;
}

std::vector<float> dequantize(const Scheme& scheme, const Quantized& tensor) {
  const BlockSize size = block_size(scheme, tensor.codes);
  Grid<Fp32> values(tensor.codes.rows, tensor.codes.cols);
  for (std::int64_t row = 0; row < values.rows && values.cols > 0; ++row) {
    const Level level = stored_level(scheme, tensor, row);
    Fp32 d;
    for (std::int64_t col = 0; col < values.cols; ++col) {
      if (col % size.cols == 0) {
        const Fp32 s = scheme.scale
                           ? stored_scale(scheme, tensor.scales(row / size.rows, col / size.cols))
                           : 1;
        d = decoding_factor(scheme, level, s);
      }
      values(row, col) = decoded_value(scheme, tensor.codes(row, col), d);
    }
  }
  if (scheme.rht != 0) undo_hadamard(scheme, values);
  if (scheme.transposed) values = transposed(values);

  std::vector<float> result;
  for (const Fp32 x : window(values, 0, 0, tensor.rows, tensor.cols).items) {
    result.push_back(std::isnan(x.value()) ? std::bit_cast<float>(kFp32Nan) : x.value());
  }
  return result;
}

}  // namespace fp4lab::oracle
