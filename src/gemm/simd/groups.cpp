// Packed FP4: each group's dot product in 8-bit integers, a step's sum in doubles, and a mask for
// the final cut. That leaves out the alignment, so it holds only where alignment cuts nothing.
#include "quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gemm/simd/groups.cpp"
#include <hwy/foreach_target.h>

#include "gemm/simd/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr Index kRows = 4;
constexpr Index kGroupsPerStep = 4;
constexpr double kGrain = 1.0 / (std::int64_t{1} << numeric::kGroupAdder.fraction_bits);

// No running sum and no term's 2^e exceeds `bound`, so no step aligns more coarsely than `grain`.
// If c and every term are multiples of that, so is every running sum, and no step cuts a term.
// The limits keep each sum a normal FP32 value. Every comparison fails on NaN.
HWY_INLINE std::uint8_t cuts_nothing(Wide c, Wide lengths, Wide units) {
  const Wide bound = hn::Abs(c) + lengths;
  const Wide grain = hn::Max(hn::And(bound, fraction_mask(0)) * hn::Set(kWide, kGrain),
                             hn::Set(kWide, 0x1p-126));
  const Wide rounder = grain * hn::Set(kWide, 0x1.8p52);
  const auto in_range = hn::And(bound < hn::Set(kWide, 0x1p128), grain <= units);
  return mask_bits(kWide, hn::And(in_range, (c + rounder) - rounder == c));
}

HWY_INLINE std::uint8_t prove(const GroupOperands& operands, Position at, WideLane c) {
  const Wide length = hn::Set(kWide, operands.a_bounds.lengths[at.row]);
  const Wide unit = hn::Set(kWide, operands.a_bounds.units[at.row]);
  const WideLane lengths = load_wide(operands.b_bounds.lengths + at.col);
  const WideLane units = load_wide(operands.b_bounds.units + at.col);
  return static_cast<std::uint8_t>(
      cuts_nothing(c.lower, length * lengths.lower, unit * units.lower) |
      cuts_nothing(c.upper, length * lengths.upper, unit * units.upper) << (kLanes / 2));
}

/// Adds kGroups groups that share their scales. Each product and each sum is exact.
template <Index kGroups>
HWY_INLINE void add_groups(const RowGroup* a, const PanelGroup* b, Index lane, WideLane& sum) {
  Shorts pairs = hn::Zero(kI16);
  FP4LAB_UNROLLED for (Index group = 0; group < kGroups; ++group) {
    pairs = pairs + splat_word(a[group].correction);
    FP4LAB_UNROLLED for (Index word = 0; word < numeric::kGroupSize / 4; ++word) {
      const std::uint8_t* columns = &b[group].elements[word][0][0] + 4 * lane;
      pairs = pairs + multiply_byte_pairs(load_bytes(kI16, columns),
                                          splat_word(&a[group].elements[4 * word]));
    }
  }
  const WideLane dot = widen(add_halves(pairs));
  const Wide a_scale = hn::Set(kWide, a->scale);
  const WideLane b_scales = load_wide(b->scales + lane);
  sum.lower = hn::MulAdd(dot.lower, a_scale * b_scales.lower, sum.lower);
  sum.upper = hn::MulAdd(dot.upper, a_scale * b_scales.upper, sum.upper);
}

template <Index kGroups>
HWY_INLINE void advance(const GroupOperands& operands, const SumBlock& block, Position at) {
  const Index groups = block.depth / numeric::kGroupSize;
  const RowGroup* a = operands.a + at.row * groups;
  const PanelGroup* b = operands.b + at.col / kPanelWidth * groups;
  const Index lane = kLanes == kPanelWidth ? 0 : at.col % kPanelWidth;
  const Wide mask = fraction_mask(numeric::kGroupAdder.result_bits);

  WideLane sums[kRows];
  std::uint8_t proven[kRows];
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
    sums[row] = widen(load(sums_at(block, {at.row + row, at.col})));
    proven[row] = prove(operands, {at.row + row, at.col}, sums[row]);
  }
  for (Index step = 0; step < groups; step += kGroupsPerStep) {
    FP4LAB_ROLLED for (Index group = step; group < step + kGroupsPerStep; group += kGroups) {
      FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
        add_groups<kGroups>(a + row * groups + group, b + group, lane, sums[row]);
      }
    }
    FP4LAB_UNROLLED for (WideLane& sum : sums) sum = cut(sum, mask);
  }
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
    store_proven(narrow(sums[row]), proven[row], block, {at.row + row, at.col});
  }
}

template <Index kGroups>
HWY_NOINLINE void advance_block(const GroupOperands& operands, const SumBlock& block) {
  for (Index col = 0; col < block.extent.cols; col += kLanes) {
    for (Index row = 0; row < block.extent.rows; row += kRows) {
      advance<kGroups>(operands, block, {row, col});
    }
  }
}

void add_group_terms(const GroupOperands& operands, const SumBlock& block) {
  (operands.pairs_share_scales ? advance_block<2> : advance_block<1>)(operands, block);
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fp4lab::detail::simd {

HWY_EXPORT(add_group_terms);
void add_group_terms(const GroupOperands& operands, const SumBlock& block) {
  HWY_DYNAMIC_DISPATCH(add_group_terms)(operands, block);
}

}  // namespace fp4lab::detail::simd
#endif
