// Vectors of doubles over the lanes of breakdown.hpp. Compiled once for each target.
#if defined(FP4LAB_ABREAST_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FP4LAB_ABREAST_INL
#undef FP4LAB_ABREAST_INL
#else
#define FP4LAB_ABREAST_INL
#endif

#include "cpu/quantize/simd/breakdown.hpp"

#define FP4LAB_ALL_LANES
#include "cpu/quantize/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
inline namespace abreast {

inline constexpr hn::Repartition<double, Floats> kF64;
using Doubles = hn::Vec<hn::Repartition<double, Floats>>;
inline constexpr Index kWide = kLanes / 2;

HWY_INLINE Doubles load_lanes(const Abreast& from, Index lane) {
  return hn::LoadU(kF64, from.data() + lane);
}

HWY_INLINE void store_lanes(Doubles value, Abreast& to, Index lane) {
  hn::StoreU(value, kF64, to.data() + lane);
}

}  // namespace abreast
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
