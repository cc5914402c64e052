// How a step of single products finds its largest exponent E, and which outputs the kernels can
// take. Compiled once for each target.
#if defined(FP4LAB_GEMM_FACTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FP4LAB_GEMM_FACTORS_INL
#undef FP4LAB_GEMM_FACTORS_INL
#else
#define FP4LAB_GEMM_FACTORS_INL
#endif

#include <algorithm>

#include "cpu/gemm/simd/factors.hpp"
#include "cpu/gemm/simd/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {

/// The rows of outputs that share a vector of bytes.
inline constexpr Index kQuad = 4;
/// As many rows as leave room in the registers for two sums each.
inline constexpr Index kFactorRows = kHas32Registers ? 2 * kQuad : kQuad;

/// The exponent field of 2^-100. With E above it no result is subnormal, and a product that
/// underflows FP32 is one that alignment would have cut to zero.
inline constexpr std::uint8_t kFloorField = 27;

/// Where a row starts in panels that have `depth` entries of kPanelWidth.
HWY_INLINE Index row_start(Index row, Index depth) {
  return round_down(row, kPanelWidth) * depth + row % kPanelWidth;
}

/// The bytes of four rows of a and of one vector of columns, from some entry on.
struct QuadBytes {
  const std::uint8_t* a;
  const std::uint8_t* b;

  [[nodiscard]] HWY_INLINE Bytes of_a(Index i) const {
    return hn::BitCast(kU8, splat_word(a + i * panel_bytes(false)));
  }
  [[nodiscard]] HWY_INLINE Bytes of_b(Index i) const {
    return load_bytes(kU8, b + i * panel_bytes(true));
  }
  [[nodiscard]] HWY_INLINE QuadBytes moved(Index entries, Index rows = 0) const {
    return {a + entries * panel_bytes(false) + rows, b + entries * panel_bytes(true)};
  }
};

HWY_INLINE QuadBytes quad_at(const std::uint8_t* a, const std::uint8_t* b, Position at,
                             Index entries) {
  return {a + row_start(at.row, entries), b + 4 * row_start(at.col, entries)};
}

HWY_INLINE Bytes term_fields(QuadBytes exponents, Index k) {
  return hn::SaturatedSub(exponents.of_a(k), exponents.of_b(k));
}

/// Every `stride`th term of a step, which has a multiple of four of them.
template <class Visit>
HWY_INLINE void for_each_term(Index depth, Index stride, Visit visit) {
  FP4LAB_ROLLED for (Index first = 0; first < depth; first += 4 * stride) {
    FP4LAB_UNROLLED for (Index i = 0; i < 4; ++i) visit(first + i * stride);
  }
}

/// The largest exponent field among those terms, and at least kFloorField.
HWY_INLINE Bytes largest_fields(QuadBytes exponents, Index depth, Index stride = 1) {
  Bytes largest = hn::Set(kU8, kFloorField);
  for_each_term(depth, stride,
                [&](Index k) HWY_ATTR { largest = hn::Max(largest, term_fields(exponents, k)); });
  return largest;
}

/// Not zero where one of the same terms is live.
HWY_INLINE Bytes live_terms(QuadBytes exponents, Index depth, Index stride = 1) {
  Bytes any = hn::Zero(kU8);
  for_each_term(depth, stride, [&](Index k) HWY_ATTR {
    any = hn::Or(any, hn::Min(exponents.of_a(k), hn::Not(exponents.of_b(k))));
  });
  return any;
}

HWY_INLINE Ints byte_of_row(Bytes bytes, Index row) {
  const Ints words = hn::BitCast(kI32, bytes);
  return hn::And(hn::ShiftRightSame(words, static_cast<int>(8 * row)), hn::Set(kI32, 0xFF));
}

/// 2^E of one row of a quad.
HWY_INLINE Lane step_binade(Lane c, Bytes fields, Index row) {
  const Ints words = hn::BitCast(kI32, fields);
  const Ints placed = row == 0   ? hn::ShiftLeft<23>(words)
                      : row == 1 ? hn::ShiftLeft<15>(words)
                      : row == 2 ? hn::ShiftLeft<7>(words)
                                 : hn::ShiftRight<1>(words);
  return keep_bits(larger_magnitude(c, floats(placed)), numeric::kExponentMask);
}

/// What a term is multiplied by to count in units of 2^(E - F), and that unit.
HWY_INLINE Lane aligner_of(Lane binade, int fraction_bits) {
  return floats(splat_bits(static_cast<std::uint32_t>(254 + fraction_bits) << 23) - bits(binade));
}

HWY_INLINE Lane unit_of(Lane binade, int fraction_bits) {
  return add_to_bits(binade, -(fraction_bits << 23));
}

HWY_INLINE bool reaches_floor(Bytes fields) {
  return !hn::AllFalse(kU8, fields == hn::Set(kU8, kFloorField));
}

/// Clears the lanes of a quad whose E is at the floor. If c and every term are dead, though, any E
/// gives the zero that is wanted.
inline HWY_NOINLINE void drop_tiny_steps(QuadBytes exponents, Index depth, Bytes fields,
                                         const float* sums, Index pitch, LaneBits* proven) {
  const Bytes live = live_terms(exponents, depth);
  FP4LAB_ROLLED for (Index row = 0; row < kQuad; ++row) {
    const Ints c = magnitude_bits(load(sums + row * pitch));
    const Ints field = hn::Max(hn::ShiftRight<23>(c), byte_of_row(fields, row));
    proven[row] &= mask_bits(kI32, hn::Or(field > hn::Set(kI32, kFloorField),
                                          hn::Or(c, byte_of_row(live, row)) == hn::Zero(kI32)));
  }
}

/// A copy of one vector of columns of a block's sums, and the lanes of each row that are proven.
struct WorkingSums {
  float* sums;
  Index pitch;
  Index rows;
  LaneBits* proven;
};

/// Sums that could overflow start from zero instead, and are not proven. Nor are unfit rows.
inline HWY_NOINLINE void drop_unfit_starts(const FactorOperands& operands, Position first,
                                           const WorkingSums& own) {
  const LaneBits cols = operands.b.fit[first.col / kPanelWidth] >> (first.col % kPanelWidth);
  for (Index i = 0, row = first.row; i < own.rows; ++i, ++row) {
    const Lane c = load(own.sums + i * own.pitch);
    const Condition is_small = hn::Abs(c) < splat(kLargestStart);
    const LaneBits is_fit = operands.a.fit[row / kPanelWidth] >> (row % kPanelWidth) & 1;
    own.proven[i] = mask_bits(kF32, is_small) & cols * is_fit;
    store(hn::IfThenElseZero(is_small, c), own.sums + i * own.pitch);
  }
}

HWY_INLINE void load_starts(const FactorOperands& operands, const SumBlock& block, Position first,
                            const WorkingSums& own) {
  const float* const from = sums_at(block, first);
  const Index pitch = block.pitch;
  Ints largest = hn::Zero(kI32);
  for (Index row = 0; row < own.rows; ++row) {
    const Lane c = load(from + row * pitch);
    largest = hn::Max(largest, magnitude_bits(c));
    store(c, own.sums + row * own.pitch);
  }
  std::fill_n(own.proven, own.rows, kAllLanes);
  if (HWY_UNLIKELY(!operands.a.is_all_fit || !operands.b.is_all_fit ||
                   !hn::AllTrue(kI32, largest < bits(splat(kLargestStart))))) {
    drop_unfit_starts(operands, first, own);
  }
}

HWY_INLINE void store_sums(const WorkingSums& own, const SumBlock& block, Position first) {
  float* const to = sums_at(block, first);
  const Index pitch = block.pitch;
  for (Index row = 0; row < own.rows; ++row) {
    const Lane sums = load(own.sums + row * own.pitch);
    if (HWY_LIKELY(own.proven[row] == kAllLanes)) {
      store(sums, to + row * pitch);
    } else {
      store_proven(sums, own.proven[row], block, {first.row + row, first.col});
    }
  }
}

}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
