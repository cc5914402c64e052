// Sums in double precision, where a step's terms add exactly. Compiled once for each target.
#if defined(FP4LAB_GEMM_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FP4LAB_GEMM_SUMS_INL
#undef FP4LAB_GEMM_SUMS_INL
#else
#define FP4LAB_GEMM_SUMS_INL
#endif

#include <cstring>

#include "cpu/gemm/simd/kernels.hpp"
#include "cpu/gemm/simd/native-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {

inline constexpr hn::Repartition<double, Floats> kWide;
using Wide = hn::Vec<hn::Repartition<double, Floats>>;
using WideCondition = hn::Mask<hn::Repartition<double, Floats>>;

inline constexpr LaneBits kAllLanes = (1 << kLanes) - 1;

/// One double for each lane.
struct WideLane {
  Wide lower;
  Wide upper;

  // GCC would compile implicit constructors for the baseline, where NEON's vectors cannot be made.
  HWY_INLINE WideLane() : lower(hn::Zero(kWide)), upper(hn::Zero(kWide)) {}
  HWY_INLINE WideLane(Wide low, Wide high) : lower(low), upper(high) {}
};

HWY_INLINE WideLane operator+(WideLane a, WideLane b) {
  return {a.lower + b.lower, a.upper + b.upper};
}

HWY_INLINE WideLane operator*(WideLane a, WideLane b) {
  return {a.lower * b.lower, a.upper * b.upper};
}

template <class Narrow>
HWY_INLINE WideLane widen(Narrow value) {
  const hn::Half<hn::DFromV<Narrow>> half;
  return {hn::PromoteTo(kWide, hn::LowerHalf(half, value)),
          hn::PromoteTo(kWide, hn::UpperHalf(half, value))};
}

HWY_INLINE Lane narrow(WideLane value) {
  const hn::Half<Floats> half;
  return hn::Combine(kF32, hn::DemoteTo(half, value.upper), hn::DemoteTo(half, value.lower));
}

/// The mask that cuts a double toward zero to this many fraction bits.
HWY_INLINE Wide fraction_mask(int fraction_bits) {
  return hn::BitCast(kWide, hn::Set(kU64, ~std::uint64_t{0} << (52 - fraction_bits)));
}

HWY_INLINE WideLane cut(WideLane value, Wide mask) {
  return {hn::And(value.lower, mask), hn::And(value.upper, mask)};
}

HWY_INLINE Lane two_to(Ints exponent) {
  return floats(hn::ShiftLeft<23>(exponent + hn::Set(kI32, 127)));
}

/// The larger of `exponent` and that of c, unless c is dead.
HWY_INLINE Ints with_exponent_of(Lane c, Ints exponent) {
  const Ints size = magnitude_bits(c);
  const Ints own = hn::Max(hn::ShiftRight<23>(size), hn::Set(kI32, 1)) - hn::Set(kI32, 127);
  return hn::IfThenElse(size == hn::Zero(kI32), exponent, hn::Max(exponent, own));
}

/// Four bytes, repeated in every lane.
HWY_INLINE Shorts splat_word(const void* from) {
  std::int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::BitCast(kI16, hn::Set(kI32, word));
}

template <class Tag>
HWY_INLINE LaneBits mask_bits(Tag tag, hn::Mask<Tag> mask) {
  std::uint8_t bytes[8] = {};
  hn::StoreMaskBits(tag, mask, bytes);
  std::uint16_t both = 0;
  std::memcpy(&both, bytes, sizeof both);
  return both;
}

HWY_INLINE float* sums_at(const SumBlock& block, Position at) {
  return block.sums + at.row * block.pitch + at.col;
}

/// Stores the sums whose bit in `proven` is set, and leaves the others to the plain model.
HWY_INLINE void store_proven(Lane sums, LaneBits proven, const SumBlock& block, Position at) {
  if (HWY_UNLIKELY(proven != kAllLanes)) {
    const std::uint8_t bytes[8] = {static_cast<std::uint8_t>(proven),
                                   static_cast<std::uint8_t>(proven >> 8)};
    sums = pick(hn::LoadMaskBits(kF32, bytes), sums, load(sums_at(block, at)));
    note_unproven(block, at, kLanes, proven);
  }
  store(sums, sums_at(block, at));
}

}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
