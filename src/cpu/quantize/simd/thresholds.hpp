// The kernels of quantize/thresholds.hpp.
#pragma once

#include "cpu/quantize/simd/kernels.hpp"

namespace fp4lab::detail::simd {

/// Item i is the largest 16-bit magnitude whose code is at most i, in both halves of the word.
struct Thresholds {
  std::int32_t twice[8];
};

/// The same thresholds, where no two share a cell of 64 magnitudes. BF16 has two cells to a binade,
/// as E2M1 has two codes. With y = clamp(magnitude - base, 0, kEnd), the code is
/// (y - drops[y / 64]) / 64: a cell's drop moves its threshold to a multiple of 64.
struct alignas(64) Cells {
  static constexpr int kBits = 6;
  static constexpr int kEnd = 10 << kBits;

  std::uint16_t base[16];  // all alike
  std::uint8_t drops[32];  // sixteen, twice over; the first is 0
};

struct ThresholdTables {
  std::span<const std::uint8_t> scale_of_maximum;  // for every finite magnitude
  const Thresholds* thresholds;                    // for every stored scale, as is the next
  const Cells* cells;
  // The cells serve the blocks whose maximum lies in this range, or is 0.
  std::int32_t least_in_cells;
  std::int32_t most_in_cells;
};

/// At least kMostLanes adjacent blocks of 16 or 32 values, and their results, all without slack.
struct ShortBlocks {
  const std::byte* values;
  Index blocks;
  Index width;
  std::uint8_t* codes;
  std::uint8_t* scales;
  bool streams;  // the codes may bypass the cache; call finish_streaming afterwards

  [[nodiscard]] ShortBlocks part(Index first, Index count) const {
    return {values + first * width * 2,  count,          width,
            codes + first * (width / 2), scales + first, streams};
  }
};

// Both return the largest magnitude's 16 bits. If that is not finite, the results are undefined.

extern std::uint32_t (&encode_by_thresholds)(const ThresholdTables& tables,
                                             const ShortBlocks& work);
/// Leaves the blocks that the cells do not serve to the other.
extern std::uint32_t (&encode_by_cells)(const ThresholdTables& tables, const ShortBlocks& work);

}  // namespace fp4lab::detail::simd
