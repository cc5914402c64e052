// CDNA3's step. Each lane is aligned and summed in 32-bit integers, and c is added in doubles,
// where every value is a whole number below 2^40.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/simd/late_addend.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/simd/factors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

// With every exponent between these, no product overflows FP32, no result is subnormal, and a
// product that underflows is one that alignment would have cut to zero.
constexpr int kLowestExponent = -90;
constexpr int kHighestExponent = 120;
constexpr int kDeadExponent = -2048;
constexpr int kKept = kLateAdder.fraction_bits;
constexpr int kGuardBits = kLateAdder.sum_bits + 1 - kKept;

/// An exponent that is not in range is added to `unfit`, unless it is that of dead terms.
HWY_INLINE Ints in_range(Ints exponent, Ints& unfit) {
  const Ints held =
      hn::Min(hn::Max(exponent, hn::Set(kI32, kLowestExponent)), hn::Set(kI32, kHighestExponent));
  const auto is_live = exponent > hn::Set(kI32, kDeadExponent / 2);
  unfit = hn::Or(unfit, hn::IfThenElseZero(is_live, hn::Xor(exponent, held)));
  return held;
}

/// `dot` is in units of 2^-kGuardBits, and so is the result. `c` is in units of 1.
HWY_INLINE Wide late_sum(Wide dot, Wide c, bool loses_small_c) {
  if (loses_small_c) c = hn::IfThenZeroElse(hn::Abs(c) < hn::Set(kWide, 0.5), c);
  const Wide total = hn::Floor(dot) + hn::Floor(c) * hn::Set(kWide, 1 << kGuardBits);
  const Wide grain = hn::Max(hn::And(hn::Abs(total), fraction_mask(0)), hn::Set(kWide, 1)) *
                     hn::Set(kWide, 1.0 / (std::int64_t{1} << kLateAdder.sum_bits));
  return hn::Floor(total / grain) * grain;
}

/// The exponents of a quad's even or odd terms.
struct Parity {
  Bytes fields;
  Bytes live;

  HWY_INLINE Parity(QuadBytes exponents, Index depth)
      : fields(largest_fields(exponents, depth, 2)), live(live_terms(exponents, depth, 2)) {}

  [[nodiscard]] HWY_INLINE Ints largest(Index row) const {
    return hn::IfThenElse(byte_of_row(live, row) == hn::Zero(kI32), hn::Set(kI32, kDeadExponent),
                          byte_of_row(fields, row) - hn::Set(kI32, 127));
  }
};

/// One step of a row and of a vector of columns.
struct Terms {
  const float* a;
  const float* b;
  Index depth;
};

HWY_INLINE Lane step(Terms terms, Ints even, Ints odd, bool two_lanes, Lane c, Ints& unfit) {
  if (!two_lanes) even = odd = hn::Max(even, odd);
  even = in_range(even, unfit);
  odd = in_range(odd, unfit);
  const Ints top = hn::Max(even, odd);
  const Ints exponent =
      hn::Max(top, in_range(with_exponent_of(c, hn::Set(kI32, kDeadExponent)), unfit));

  const Ints kept = hn::Set(kI32, kKept);
  const Lane even_aligner = two_to(kept - even);
  const Lane odd_aligner = two_to(kept - odd);
  Ints even_sum = hn::Zero(kI32);
  Ints odd_sum = hn::Zero(kI32);
  const auto product = [&](Index k) HWY_ATTR {
    return splat(terms.a[k * kPanelWidth]) * load(terms.b + k * kPanelWidth);
  };
  FP4LAB_ROLLED for (Index k = 0; k < terms.depth; k += 2) {
    even_sum = even_sum + truncate(product(k) * even_aligner);
    odd_sum = odd_sum + truncate(product(k + 1) * odd_aligner);
  }
  const Ints both = shifted_down(even_sum, top - even) + shifted_down(odd_sum, top - odd);

  // Any shift beyond 31 places leaves 0 or -1.
  const Ints shift = hn::Max(top - exponent + hn::Set(kI32, kGuardBits), hn::Set(kI32, -64));
  const WideLane dot = widen(both) * widen(two_to(shift));
  const WideLane addend = widen(c) * widen(two_to(kept - exponent));
  const Lane total = narrow(
      {late_sum(dot.lower, addend.lower, two_lanes), late_sum(dot.upper, addend.upper, two_lanes)});
  return total * two_to(exponent - hn::Set(kI32, kKept + kGuardBits)) + splat(0);
}

HWY_INLINE void advance_quad(const FactorOperands& operands, bool two_lanes, const SumBlock& block,
                             Position at) {
  const Index depth = operands.step_depth;
  const float* const a = operands.a.values + row_start(at.row, block.depth);
  const float* const b = operands.b.values + row_start(at.col, block.depth);
  const QuadBytes exponents = quad_at(operands.a.exponents, operands.b.exponents, at, block.depth);
  float sums[kQuad][kLanes];
  LaneBits proven[kQuad];
  const WorkingSums own = {sums[0], kLanes, kQuad, proven};
  load_starts(operands, block, at, own);
  Ints unfit[kQuad];
  for (Ints& lanes : unfit) lanes = hn::Zero(kI32);
  for (Index k = 0; k < block.depth; k += depth) {
    const Parity even(exponents.moved(k), depth);
    const Parity odd(exponents.moved(k + 1), depth);
    FP4LAB_ROLLED for (Index row = 0; row < kQuad; ++row) {
      store(step({a + k * kPanelWidth + row, b + k * kPanelWidth, depth}, even.largest(row),
                 odd.largest(row), two_lanes, load(sums[row]), unfit[row]),
            sums[row]);
    }
  }
  for (Index row = 0; row < kQuad; ++row) {
    proven[row] &= mask_bits(kI32, unfit[row] == hn::Zero(kI32));
  }
  store_sums(own, block, at);
}

void add_late_addends(const FactorOperands& operands, bool two_lanes, const SumBlock& block) {
  for (Index col = 0; col < block.extent.cols; col += kLanes) {
    for (Index row = 0; row < block.extent.rows; row += kQuad) {
      advance_quad(operands, two_lanes, block, {row, col});
    }
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(add_late_addends)
#endif
