// From 16-bit values to 4-bit codes by comparisons; quantize/thresholds.hpp explains why.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/thresholds.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/quantize/simd/packing-inl.hpp"
#include "cpu/quantize/simd/thresholds.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr Index kShorts = 2 * kLanes;
constexpr Index kVectorBytes = 2 * kShorts;
constexpr Index kBlocksAtATime = 32;
constexpr Index kBytesAhead = 4096;

HWY_INLINE Shorts short_magnitudes(Shorts values) {
  return hn::And(values, hn::Set(kI16, 0x7FFF));
}

HWY_INLINE Ints larger_shorts(Ints a, Ints b) {
  return hn::BitCast(kI32, hn::Max(hn::BitCast(kI16, a), hn::BitCast(kI16, b)));
}

/// The largest magnitude's bits, for each of kLanes blocks.
template <Index kWidth>
HWY_INLINE Ints block_maxima(const std::byte* values) {
  Ints blocks[kLanes];
  for (Ints& block : blocks) {
    Shorts largest = short_magnitudes(load_bytes(kI16, values));
    for (Index at = kVectorBytes; at < 2 * kWidth; at += kVectorBytes) {
      largest = hn::Max(largest, short_magnitudes(load_bytes(kI16, values + at)));
    }
    block = hn::BitCast(kI32, largest);
    values += 2 * kWidth;
  }
  const Ints pairs = reduce_each<larger_shorts>(blocks);
  return hn::Max(hn::ShiftRight<16>(pairs), hn::And(pairs, splat_bits(0xFFFF)));
}

/// In each lane, the byte that holds the codes of its two values.
HWY_INLINE Ints code_pairs(Shorts values, const Thresholds& thresholds) {
  const Shorts magnitudes = short_magnitudes(values);
  Shorts codes = hn::And(hn::ShiftRight<12>(values), hn::Set(kI16, 8));
  for (Index i = 0; i < 7; ++i) {
    const Shorts threshold = hn::BitCast(kI16, hn::Set(kI32, thresholds.twice[i]));
    codes = codes - hn::VecFromMask(kI16, magnitudes > threshold);
  }
  return join_nibbles(codes);
}

template <Index kWidth>
std::uint32_t encode_blocks(const ThresholdTables& tables, const ShortBlocks& work) {
  const std::uint8_t* const scale_of_maximum = tables.scale_of_maximum.data();
  const Thresholds* const thresholds = tables.thresholds;
  std::uint32_t largest = 0;
  for (Index done = 0; done < work.blocks;) {
    // A last run that is too short starts early, and does some blocks again.
    const Index count = std::clamp(round_down(work.blocks - done, kLanes), kLanes, kBlocksAtATime);
    const Index first = std::min(done, work.blocks - count);
    const std::byte* values = work.values + first * 2 * kWidth;
    done += count;

    std::int32_t maxima[kBlocksAtATime];
    Ints overall = hn::Zero(kI32);
    for (Index block = 0; block < count; block += kLanes) {
      const Ints found = block_maxima<kWidth>(values + block * 2 * kWidth);
      overall = hn::Max(overall, found);
      hn::StoreU(found, kI32, maxima + block);
    }
    largest = std::max(largest, largest_lane(overall));
    if (largest >= tables.scale_of_maximum.size()) break;

    std::uint8_t* scales = work.scales + first;
    std::uint8_t* codes = work.codes + first * kWidth / 2;
    for (Index block = 0; block < count; block += 4 * kShorts / kWidth) {
      Ints pairs[4];
      for (Index i = 0; i < 4; ++i) {
        const Index own = block + i * kShorts / kWidth;
        const std::uint8_t scale = scale_of_maximum[maxima[own]];
        if (i * kShorts % kWidth == 0) scales[own] = scale;
        if (i * kVectorBytes % 64 == 0) prefetch_beyond(values, i * kVectorBytes + kBytesAhead);
        pairs[i] = code_pairs(load_bytes(kI16, values + i * kVectorBytes), thresholds[scale]);
      }
      hn::StoreU(in_order(pack_low_bytes(pairs)), kU8, codes);
      values += 4 * kVectorBytes;
      codes += kVectorBytes;
    }
  }
  return largest;
}

std::uint32_t encode_by_thresholds(const ThresholdTables& tables, const ShortBlocks& work) {
  return (work.width == 16 ? encode_blocks<16> : encode_blocks<32>)(tables, work);
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(encode_by_thresholds)
#endif
