// A quantizer as a kernel author would write it, with quirks to switch on. It shares only the casts
// with the library, and must stay apart from the diagnoser that it tests.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "fp4lab/check.hpp"
#include "numeric/format.hpp"

namespace fp4lab::test {

struct Matrix {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::vector<float> values{};
  DType dtype = DType::bf16;  // which holds every value exactly
};

enum class Scaling { two_level, power_of_two, fp32 };

/// What a kernel sets out to implement.
struct Target {
  const char* scheme;
  Scaling scaling;
  numeric::Format element;
  std::int64_t block_cols;
  std::int64_t block_rows = 1;
};

inline constexpr std::int64_t kWhole = 1 << 30;
inline constexpr Target kNvfp4{"nvfp4", Scaling::two_level, numeric::kE2M1, 16};
inline constexpr Target kNvfp4Tiles{"nvfp4:block=16x16", Scaling::two_level, numeric::kE2M1, 16,
                                    16};
inline constexpr Target kMxfp4{"mxfp4", Scaling::power_of_two, numeric::kE2M1, 32};
inline constexpr Target kMxfp8{"mxfp8", Scaling::power_of_two, numeric::kE4M3, 32};
inline constexpr Target kFp8{"fp8", Scaling::fp32, numeric::kE4M3, kWhole, kWhole};
inline constexpr Target kFp8Blocks{"fp8:block=128", Scaling::fp32, numeric::kE4M3, 128};

/// Where the quirks of indexing set in.
inline constexpr std::int64_t kIndexLimit = 1 << 12;

enum class Quirk {
  // Loading
  input_to_bf16,
  reads_wrap,  // at kIndexLimit
  hadamard,    // of 16, with Transformer Engine's signs
  hadamard_as_matrix,
  hadamard_left_in_fp32,
  nan_ignored,
  // The tensor scale
  amax_too_small,
  tensor_scale_one,
  tensor_scale_without_six,
  tensor_scale_aims_at_256,
  tensor_scale_dropped,
  reciprocal_stored,
  reciprocal_used,
  // Block scales
  rule_ceil,
  rule_even,
  rule_nearest,
  rule_up,
  floor_at_normal,
  floor_at_subnormal,
  subnormal_scales_flushed,
  amax_floor,
  zero_unguarded,
  zero_gets_nan_scale,
  scale_unrounded,
  // Arithmetic
  approximate_reciprocal,
  divides,
  vllm_order,
  multiplier_to_bf16,
  product_to_bf16,
  // Casts
  ties_away,
  ties_toward_zero,
  truncates,
  no_saturation,
  fnuz,
  random_bits,
  random_bits_shared,  // as Blackwell shares them
  random_bits_per_column,
  random_bits_one_short,
  random_bits_constant,
  // The last partial block
  tail_skipped,
  tail_reads_on,
  tail_scale_missing,
  block_size_inferred,
  // Storing
  writes_stop,  // at kIndexLimit
  codes_unwritten,
  scales_unwritten,
  last_rows_zero,
  last_rows_stale,
  nibbles_swapped,
  scales_128x4,
  scales_8x4,
  scales_transposed,
  padding_nan,
  padding_stale,
  padding_cut,
};

using Quirks = std::set<Quirk>;

struct Output {
  std::vector<std::uint8_t> codes{};
  std::vector<std::uint8_t> scales{};
  std::vector<float> tensor_scale{};
  std::vector<float> scaled{};  // what each code was rounded from

  [[nodiscard]] Dump dump(ScaleLayout declared = ScaleLayout::linear) const;
};

Output run_quantizer(const Target& target, Matrix x, const Quirks& quirks, std::uint64_t seed = 0);

/// The place of a scale among `cols` to a row, in tiles of `tile_rows` (128 or 8) by 4.
std::int64_t swizzled_index(std::int64_t row, std::int64_t col, std::int64_t cols,
                            std::int64_t tile_rows);

}  // namespace fp4lab::test
