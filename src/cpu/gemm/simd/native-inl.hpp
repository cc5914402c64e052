// Operations that Highway lacks or makes dearer than they need be: x86's own instruction, and a
// portable form for every other target. Compiled once for each target.
#if defined(FP4LAB_GEMM_NATIVE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FP4LAB_GEMM_NATIVE_INL
#undef FP4LAB_GEMM_NATIVE_INL
#else
#define FP4LAB_GEMM_NATIVE_INL
#endif

#include <cmath>

#define FP4LAB_ALL_LANES
#include "cpu/quantize/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {

// Arrays of vectors stay in registers only if every loop over them is unrolled. The emulated target
// has no registers to win, and unrolling it only takes time to compile.
#define FP4LAB_ROLLED _Pragma("GCC unroll 1")
#undef FP4LAB_UNROLLED
#if HWY_TARGET == HWY_EMU128
#define FP4LAB_UNROLLED
#else
#define FP4LAB_UNROLLED _Pragma("GCC unroll 16")
#endif

#undef FP4LAB_X86
#if HWY_TARGET == HWY_AVX3
#define FP4LAB_X86(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define FP4LAB_X86(name) _mm256_##name
#elif HWY_TARGET == HWY_SSE4
#define FP4LAB_X86(name) _mm_##name
#endif

/// In each 16 bits, two products of an unsigned and a signed byte, added. They must not overflow.
HWY_INLINE Shorts multiply_byte_pairs(Shorts unsigned_bytes, Shorts signed_bytes) {
#ifdef FP4LAB_X86
  return Shorts{FP4LAB_X86(maddubs_epi16)(unsigned_bytes.raw, signed_bytes.raw)};
#else
  const Shorts low = hn::And(unsigned_bytes, hn::Set(kI16, 0xFF));
  const Shorts high = hn::BitCast(kI16, hn::ShiftRight<8>(hn::BitCast(kU16, unsigned_bytes)));
  return low * hn::ShiftRight<8>(hn::ShiftLeft<8>(signed_bytes)) +
         high * hn::ShiftRight<8>(signed_bytes);
#endif
}

/// In each 32 bits, two products of 16-bit integers, added.
HWY_INLINE Ints multiply_short_pairs(Shorts a, Shorts b) {
#ifdef FP4LAB_X86
  return Ints{FP4LAB_X86(madd_epi16)(a.raw, b.raw)};
#else
  const Ints left = hn::BitCast(kI32, a);
  const Ints right = hn::BitCast(kI32, b);
  return hn::ShiftRight<16>(hn::ShiftLeft<16>(left)) *
             hn::ShiftRight<16>(hn::ShiftLeft<16>(right)) +
         hn::ShiftRight<16>(left) * hn::ShiftRight<16>(right);
#endif
}

/// The sum of the two halves of each 32 bits.
HWY_INLINE Ints add_halves(Shorts pairs) {
  return multiply_short_pairs(pairs, hn::Set(kI16, 1));
}

#if HWY_TARGET == HWY_AVX3
inline constexpr bool kMayHaveVnni = true;

/// Adds four products of an unsigned and a signed byte to each lane. The processor must have VNNI.
/// Highway's target for it would compile every kernel once more, for this one instruction.
/// It is volatile to keep independent sums in turns, as they are written.
HWY_INLINE Ints add_byte_quads(Ints sums, Shorts unsigned_bytes, Shorts signed_bytes) {
  asm volatile("vpdpbusd %2, %1, %0"
               : "+v"(sums.raw)
               : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
  return sums;
}

/// The same for two products of 16-bit integers.
HWY_INLINE Ints add_short_pairs(Ints sums, Shorts a, Shorts b) {
  asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
}
#else
inline constexpr bool kMayHaveVnni = false;

HWY_INLINE Ints add_byte_quads(Ints sums, Shorts unsigned_bytes, Shorts signed_bytes) {
  return sums + add_halves(multiply_byte_pairs(unsigned_bytes, signed_bytes));
}

HWY_INLINE Ints add_short_pairs(Ints sums, Shorts a, Shorts b) {
  return sums + multiply_short_pairs(a, b);
}
#endif

/// An arithmetic shift by any number of places that is not negative.
HWY_INLINE Ints shifted_down(Ints value, Ints places) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  return Ints{FP4LAB_X86(srav_epi32)(value.raw, places.raw)};
#else
  return value >> hn::Min(places, hn::Set(kI32, 31));
#endif
}

/// Toward zero. A value that does not fit gives any result.
HWY_INLINE Ints truncate(Lane value) {
#ifdef FP4LAB_X86
  return Ints{FP4LAB_X86(cvttps_epi32)(value.raw)};
#else
  return hn::ConvertTo(kI32, value);
#endif
}

/// a * b + c with one rounding, also on targets where Highway's MulAdd has two.
HWY_INLINE Lane fused_multiply_add(Lane a, Lane b, Lane c) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_EMU128)
  return hn::MulAdd(a, b, c);
#else
  float lanes[3][kLanes];
  store(a, lanes[0]);
  store(b, lanes[1]);
  store(c, lanes[2]);
  for (Index i = 0; i < kLanes; ++i) lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  return load(lanes[2]);
#endif
}

/// Neither is NaN.
HWY_INLINE Lane larger_magnitude(Lane a, Lane b) {
#if HWY_TARGET == HWY_AVX3
  constexpr int kLargerMagnitude = 0b1011;
  return Lane{_mm512_range_ps(a.raw, b.raw, kLargerMagnitude)};
#else
  return larger(hn::Abs(a), hn::Abs(b));
#endif
}

/// In each 128 bits, the low words of a's two 64-bit lanes, and then those of b's.
template <class Longs>
HWY_INLINE Ints low_words(Longs a, Longs b) {
#ifdef FP4LAB_X86
  return bits(
      Lane{FP4LAB_X86(shuffle_ps)(hn::BitCast(kF32, a).raw, hn::BitCast(kF32, b).raw, 0x88)});
#else
  return hn::ConcatEven(kI32, hn::BitCast(kI32, b), hn::BitCast(kI32, a));
#endif
}

#undef FP4LAB_X86

/// Stops the compiler from moving an array into registers, where it would evict the sums.
HWY_INLINE void keep_in_memory(const void* array) {
  asm volatile("" : : "r"(array) : "memory");
}

inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;

/// Each 16 bytes of the vector come from `step` bytes after those before.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_spaced(Tag tag, const void* from, Index step) {
  constexpr Index kPieces = hn::MaxLanes(Tag()) / 4;
  if constexpr (kPieces == 1) {
    return load_bytes(tag, from);
  } else {
    const hn::Half<Tag> half;
    const std::byte* upper = static_cast<const std::byte*>(from) + kPieces / 2 * step;
    return hn::Combine(tag, load_spaced(half, upper, step), load_spaced(half, from, step));
  }
}

/// Lane i of `words[j]` receives word j of the 16 bytes at `from + i * pitch`.
HWY_INLINE void load_transposed(const void* from, Index pitch, Ints* words) {
  const auto* bytes = static_cast<const std::byte*>(from);
  for (Index i = 0; i < 4; ++i) words[i] = load_spaced(kI32, bytes + i * pitch, 4 * pitch);
  transpose_fours(words);
}

}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
