// Tallies of the blocks' figures, of their scales and of their codes.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/tallies.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>

#include "cpu/quantize/simd/abreast-inl.hpp"
#include "cpu/quantize/simd/scale_rules-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

/// A figure from 2^-20 to 2^10 is a multiple of 2^-30, plus a multiple of 2^-72 of at most 2^-31.
/// Either part has at most 41 bits, so 2^12 of them add up without rounding. Any other figure is
/// an addend of its own.
class FigureLanes {
 public:
  HWY_INLINE explicit FigureLanes(const FigureTally& tally)
      : high_(hn::Zero(kF64)),
        low_(hn::Zero(kF64)),
        min_(hn::Set(kF64, tally.min)),
        max_(hn::Set(kF64, tally.max)),
        addends_(tally.addends) {}

  /// `places` receives the leading bits of each figure.
  template <class Mask>
  HWY_INLINE void add(Doubles any_figure, Mask counts, std::uint64_t* places) {
    static_assert(kMostBlockLanes * kAbreast <= 1 << 12);
    Doubles figure = hn::IfThenElseZero(counts, any_figure);
    min_ = hn::Min(min_, hn::IfThenElse(counts, figure, min_));
    max_ = hn::Max(max_, figure);
    find_bins(figure, counts, places);

    const auto is_small = hn::And(figure > hn::Zero(kF64), figure < hn::Set(kF64, 0x1p-20));
    if (!hn::AllFalse(kF64, hn::Or(is_small, figure > hn::Set(kF64, 0x1p10)))) {
      append(figure);
      figure = hn::Zero(kF64);
    }
    const Doubles rounder = hn::Set(kF64, 0x1p22);
    const Doubles high = (figure + rounder) - rounder;
    high_ = high_ + high;
    low_ = low_ + (figure - high);
  }

  HWY_INLINE void finish(FigureTally& tally) {
    append(high_);
    append(low_);
    tally.addend_count = addends_ - tally.addends;
    tally.min = hn::GetLane(hn::MinOfLanes(kF64, min_));
    tally.max = hn::GetLane(hn::MaxOfLanes(kF64, max_));
  }

 private:
  template <class Mask>
  HWY_INLINE static void find_bins(Doubles figure, Mask counts, std::uint64_t* places) {
    const Doubles within = hn::Min(hn::Max(figure, hn::Set(kF64, FigureBins::kLowest)),
                                   hn::Set(kF64, FigureBins::kBeyond - 1));
    const Doubles placed = hn::IfThenElse(counts, within, hn::Set(kF64, FigureBins::kBeyond));
    hn::StoreU(hn::ShiftRight<FigureBins::kDroppedBits>(hn::BitCast(kU64, placed)), kU64, places);
  }

  HWY_INLINE void append(Doubles addends) {
    hn::StoreU(addends, kF64, addends_);
    addends_ += kWide;
  }

  Doubles high_;
  Doubles low_;
  Doubles min_;
  Doubles max_;
  double* addends_;
};

Index tally_blocks(std::span<const BlockLanes> blocks, FigureTally& crest_factor,
                   FigureTally& block_error) {
  FigureLanes crests(crest_factor);
  FigureLanes errors(block_error);
  std::uint64_t places[2][kMostBlockLanes * kAbreast];
  Index used = 0;
  Index count = 0;
  for (const BlockLanes& block : blocks) {
    for (Index lane = 0; lane < kAbreast; lane += kWide) {
      const auto counts = load_lanes(block.crest_factor, lane) > hn::Zero(kF64);
      crests.add(load_lanes(block.crest_factor, lane), counts, places[0] + used);
      errors.add(load_lanes(block.relative_error, lane), counts, places[1] + used);
      used += kWide;
      count += static_cast<Index>(hn::CountTrue(kF64, counts));
    }
  }
  for (Index i = 0; i < used; ++i) {
    ++crest_factor.bins[places[0][i] - FigureBins::kFirst];
    ++block_error.bins[places[1][i] - FigureBins::kFirst];
  }
  crests.finish(crest_factor);
  errors.finish(block_error);
  return count;
}

Index find_error(std::span<const BlockLanes> blocks, Index first, double least) {
  for (; first < std::ssize(blocks); ++first) {
    Doubles largest = hn::Zero(kF64);
    for (Index lane = 0; lane < kAbreast; lane += kWide)
      largest = hn::Max(largest, load_lanes(blocks[first].energy.squared_error, lane));
    if (!hn::AllTrue(kF64, largest < hn::Set(kF64, least))) break;
  }
  return first;
}

UnfitScales count_unfit_scales(const Arithmetic& with, const float* amax,
                               const TensorScales& tensor_scale, Index count) {
  const TensorScale lanes = {splat(*tensor_scale.amax), splat(*tensor_scale.encode),
                             splat(*tensor_scale.decode)};
  const Lane lowest = splat(with.scale.min_normal);
  const Lane highest = splat(numeric::clipping_threshold(with.scale));
  UnfitScales found;
  for (Index i = 0; i < count; i += kLanes) {
    const Lane wanted = wanted_scale(with, load(amax + i), lanes);
    Condition counts = load(amax + i) > splat(0);
    if (i + kLanes > count) counts = hn::And(counts, hn::FirstN(kF32, count - i));
    found.underflowed += static_cast<Index>(hn::CountTrue(kF32, hn::And(counts, wanted < lowest)));
    found.saturated += static_cast<Index>(hn::CountTrue(kF32, hn::And(counts, wanted > highest)));
  }
  return found;
}

/// Table p gives the code 2p a one in the low nibble, and the code 2p + 1 a one in the high one.
constexpr std::array<ByteTable, 8> kPairTables = [] {
  std::array<ByteTable, 8> tables{};
  for (std::size_t code = 0; code < 16; ++code)
    tables[code / 2].entries[code] = code % 2 == 0 ? 1 : 16;
  return tables;
}();

void count_nibbles(const std::uint8_t* packed, Index bytes, std::int64_t* counts) {
  constexpr Index kVector = 4 * kLanes;
  constexpr Index kRun = 7 * kVector;  // adds at most 14 to a nibble
  const Bytes nibble = hn::Set(kU8, 0xF);
  const Index whole = round_down(bytes, kVector);
  decltype(hn::Zero(kU64)) totals[16];
  for (auto& total : totals) total = hn::Zero(kU64);
  for (Index start = 0; start < whole; start += kRun) {
    Bytes pairs[8];
    for (Bytes& pair : pairs) pair = hn::Zero(kU8);
    for (Index i = start; i < std::min(start + kRun, whole); i += kVector) {
      const Bytes low = hn::And(hn::LoadU(kU8, packed + i), nibble);
      const Bytes high = hn::ShiftRight<4>(hn::LoadU(kU8, packed + i));
      for (std::size_t p = 0; p < 8; ++p) {
        const Bytes table = load_table(kPairTables[p]);
        pairs[p] = pairs[p] + hn::TableLookupBytes(table, low) + hn::TableLookupBytes(table, high);
      }
    }
    for (std::size_t p = 0; p < 8; ++p) {
      totals[2 * p] = totals[2 * p] + hn::SumsOf8(hn::And(pairs[p], nibble));
      totals[2 * p + 1] = totals[2 * p + 1] + hn::SumsOf8(hn::ShiftRight<4>(pairs[p]));
    }
  }
  for (std::size_t code = 0; code < 16; ++code)
    counts[code] += static_cast<Index>(hn::GetLane(hn::SumOfLanes(kU64, totals[code])));
  for (Index i = whole; i < bytes; ++i) {
    ++counts[packed[i] & 0xF];
    ++counts[packed[i] >> 4];
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(tally_blocks)
FP4LAB_DISPATCH(find_error)
FP4LAB_DISPATCH(count_unfit_scales)
FP4LAB_DISPATCH(count_nibbles)
#endif
