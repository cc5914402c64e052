// From BF16 values to 4-bit codes by one look-up; thresholds.hpp says what `Cells` holds.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/cells.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <iterator>

#include "cpu/quantize/simd/pairs-inl.hpp"
#include "cpu/quantize/simd/thresholds.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr Index kShorts = 2 * kLanes;
constexpr Index kVectorBytes = 2 * kShorts;
/// The blocks that are taken at a time.
constexpr Index kGroup = 16;

/// Lane i has two magnitudes, of which one is the largest of the i-th kVectors pairs of values.
template <Index kVectors>
HWY_INLINE Shorts fold_maxima(const std::byte* values) {
  if constexpr (kVectors == 1) {
    return pair_magnitudes(load_bytes(kU16, values));
  } else {
    const auto low = hn::BitCast(kU32, fold_maxima<kVectors / 2>(values));
    const auto high =
        hn::BitCast(kU32, fold_maxima<kVectors / 2>(values + kVectors / 2 * kVectorBytes));
    return hn::Max(hn::BitCast(kI16, hn::ConcatEven(kU32, high, low)),
                   hn::BitCast(kI16, hn::ConcatOdd(kU32, high, low)));
  }
}

/// One vector from the 32 bytes of each block that it spans.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_for_blocks(Tag tag, const void* first, const void* last) {
  if constexpr (hn::MaxLanes(Tag()) <= 16) {
    return load_bytes(tag, first);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_bytes(half, last), load_bytes(half, first));
  }
}

HWY_INLINE Halves magnitude_codes(Halves values, const Cells& first, const Cells& last) {
  return code_by_cells(halves(pair_magnitudes(values)),
                       load_for_blocks(kU16, first.base, last.base),
                       load_for_blocks(kU16, first.drops, last.drops));
}

/// Asks for the memory `ahead` bytes further on.
template <Index kWidth>
HWY_INLINE void encode_group(const ThresholdTables& tables, const std::byte* values,
                             const std::int32_t* maxima, Index ahead, bool streams,
                             std::uint8_t* codes, std::uint8_t* scales) {
  const std::uint8_t* const scale_of_maximum = tables.scale_of_maximum.data();
  const Cells* const cells = tables.cells;
  Ints packed[kGroup * kWidth / 2 / kVectorBytes];
  Ints* next = packed;
  std::int32_t order[kLanes];
  FP4LAB_UNROLLED for (Index i = 0; i < kLanes; ++i) {
    order[i] = static_cast<std::int32_t>(i % (kLanes / 4) * 4 + i / (kLanes / 4));
  }
  FP4LAB_ROLLED for (Index block = 0; block < kGroup; block += 4 * kShorts / kWidth) {
    Halves stored[4];
    Halves found[4];
    FP4LAB_UNROLLED for (Index i = 0; i < 4; ++i, values += kVectorBytes) {
      const Index first = block + i * kShorts / kWidth;
      const Index last = block + ((i + 1) * kShorts - 1) / kWidth;
      // Each is stored before the next is read, or a compiler spends instructions on joining them.
      const Index first_scale = scale_of_maximum[maxima[first]];
      if (i * kShorts % kWidth == 0) scales[first] = static_cast<std::uint8_t>(first_scale);
      const Index last_scale = kShorts > kWidth ? scale_of_maximum[maxima[last]] : first_scale;
      if (kShorts > kWidth) scales[last] = static_cast<std::uint8_t>(last_scale);
      if (i * kVectorBytes % 64 == 0) prefetch_beyond(values, ahead);
      stored[i] = load_bytes(kU16, values);
      found[i] = magnitude_codes(stored[i], cells[first_scale], cells[last_scale]);
    }
    *next++ = hn::TableLookupLanes(hn::BitCast(kI32, pack_codes<false>(found, stored)),
                                   hn::SetTableIndices(kI32, order));
  }
  store_results(packed, std::size(packed), codes, streams);
}

template <Index kWidth>
std::uint32_t encode_blocks(const ThresholdTables tables, const ShortBlocks work) {
  // The hardware prefetches several pages at once faster than one.
  constexpr Index kStreams = 8;
  const Index part = round_down(work.blocks / kStreams, kGroup);
  Ints largest = hn::Zero(kI32);
  for (Index done = 0; done < part; done += kGroup) {
    std::int32_t maxima[kStreams][kGroup];
    bool fits[kStreams];
    // A stream's last group is followed by its first in the blocks that follow these.
    const Index ahead = (kGroup + (done + kGroup < part ? 0 : work.blocks - part)) * 2 * kWidth;
    // Those blocks' scales, too, since a store that misses the cache holds up the later ones.
    FP4LAB_UNROLLED for (Index i = 0; i < kStreams * kGroup; i += 64) {
      prefetch_beyond<2>(reinterpret_cast<const std::byte*>(work.scales),
                         work.blocks + kStreams * done + i);
    }
    FP4LAB_ROLLED for (Index stream = 0; stream <= kStreams; ++stream) {
      // One group's maxima are found while the one before is encoded.
      if (stream < kStreams) {
        const std::byte* values = work.values + (stream * part + done) * 2 * kWidth;
        Ints outside = hn::Zero(kI32);
        FP4LAB_ROLLED for (Index i = 0; i < kGroup; i += kLanes, values += kLanes * 2 * kWidth) {
          const Ints found = hn::ShiftRight<16>(larger_half(fold_maxima<kWidth / 2>(values)));
          hn::StoreU(found, kI32, maxima[stream] + i);
          largest = hn::Max(largest, found);
          // Negative for a maximum that is neither 0 nor in range.
          const Ints below = found - hn::Set(kI32, tables.least_in_cells);
          outside = hn::OrAnd(outside | (hn::Set(kI32, tables.most_in_cells) - found), below,
                              hn::Neg(found));
        }
        fits[stream] = hn::AllFalse(kI32, outside < hn::Zero(kI32));
      }
      if (stream == 0) continue;
      const ShortBlocks group = work.part((stream - 1) * part + done, kGroup);
      if (fits[stream - 1]) {
        encode_group<kWidth>(tables, group.values, maxima[stream - 1], ahead, work.streams,
                             group.codes, group.scales);
      } else {
        simd::encode_by_thresholds(tables, group);
      }
    }
  }
  const Index rest = work.blocks - kStreams * part;
  if (rest == 0) return largest_lane(largest);
  const Index count = std::max(rest, kMostLanes);
  return std::max(largest_lane(largest),
                  simd::encode_by_thresholds(tables, work.part(work.blocks - count, count)));
}

std::uint32_t encode_by_cells(const ThresholdTables& tables, const ShortBlocks& work) {
  return (work.width == 16 ? encode_blocks<16> : encode_blocks<32>)(tables, work);
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(encode_by_cells)
#endif
