// Work on 16-bit lanes, two values to each lane of 32 bits, down to packed 4-bit codes.
// Compiled once for each target, so the guard toggles as Highway asks.
#if defined(FP4LAB_PAIRS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FP4LAB_PAIRS_INL
#undef FP4LAB_PAIRS_INL
#else
#define FP4LAB_PAIRS_INL
#endif

#include "cpu/gemm/simd/native-inl.hpp"
#include "cpu/quantize/simd/thresholds.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
inline namespace FP4LAB_WIDTH {

using Halves = hn::Vec<hn::Repartition<std::uint16_t, Floats>>;

template <class Vector>
HWY_INLINE Halves halves(Vector value) {
  return hn::BitCast(kU16, value);
}

/// Sixteen bytes, repeated for the widest vector. Loading it needs no shuffle.
struct alignas(64) WideTable {
  std::uint8_t entries[64];

  [[nodiscard]] HWY_INLINE Bytes load() const { return hn::Load(kU8, entries); }
};

constexpr WideTable widened(const ByteTable& table) {
  WideTable wide{};
  for (int i = 0; i < 64; ++i) wide.entries[i] = table.entries[i % 16];
  return wide;
}

#if HWY_TARGET == HWY_AVX3
inline constexpr WideTable kSwapHalves =
    widened({2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13});
#endif

HWY_INLINE Halves upper_halves(Ints even, Ints odd) {
#if HWY_TARGET == HWY_AVX3
  return Halves{
      _mm512_mask_shuffle_epi8(odd.raw, 0x3333333333333333, even.raw, kSwapHalves.load().raw)};
#else
  return hn::OddEven(halves(odd), halves(hn::ShiftRight<16>(even)));
#endif
}

HWY_INLINE Halves lower_halves(Ints even, Ints odd) {
#if HWY_TARGET == HWY_AVX3
  return Halves{
      _mm512_mask_shuffle_epi8(even.raw, 0xCCCCCCCCCCCCCCCC, odd.raw, kSwapHalves.load().raw)};
#else
  return hn::OddEven(halves(hn::ShiftLeft<16>(odd)), halves(even));
#endif
}

HWY_INLINE Shorts pair_magnitudes(Halves pairs) {
  return hn::BitCast(kI16, hn::And(pairs, hn::Set(kU16, 0x7FFF)));
}

/// The larger of each two magnitudes, in the upper half of its lane.
HWY_INLINE Ints larger_half(Shorts magnitudes) {
  const Ints both = hn::BitCast(kI32, magnitudes);
  return hn::Max(hn::ShiftLeft<16>(both), hn::And(both, splat_bits(0xFFFF0000U)));
}

/// Two neighbouring values of each block, or their magnitudes, from a vector of BF16 pairs or else
/// from two of FP32. Returns their upper halves, which hold their signs.
template <bool kInPairs, bool kMagnitudes>
HWY_INLINE Halves load_pair(const float* values, Index index, Lane& even, Lane& odd) {
  constexpr std::uint32_t kKept = kMagnitudes ? numeric::kMagnitudeMask : ~0U;
  if constexpr (kInPairs) {
    const Lane both = load(values + index * kLanes);
    even = keep_bits(floats(hn::ShiftLeft<16>(bits(both))), kKept);
    odd = keep_bits(both, kKept & 0xFFFF0000U);
    return halves(both);
  }
  const Lane first = load(values + 2 * index * kLanes);
  const Lane second = load(values + (2 * index + 1) * kLanes);
  even = keep_bits(first, kKept);
  odd = keep_bits(second, kKept);
  return upper_halves(bits(first), bits(second));
}

/// The codes of 16-bit magnitudes, as `Cells` describes them.
HWY_INLINE Halves code_by_cells(Halves magnitudes, Halves base, Halves drops) {
  const Shorts above = hn::BitCast(kI16, hn::SaturatedSub(magnitudes, base));
  const Halves place = halves(hn::Min(above, hn::Set(kI16, Cells::kEnd)));
  const Halves drop = hn::TableLookupBytes(drops, hn::ShiftRight<Cells::kBits>(place));
  return hn::ShiftRight<Cells::kBits>(place - drop);
}

/// Within each 128 bits, the signed numbers of `first` and then of `second`, saturated to Byte.
template <class Byte>
HWY_INLINE Bytes narrow(Halves first, Halves second) {
  constexpr bool kIsSigned = hwy::IsSigned<Byte>();
#if HWY_TARGET == HWY_AVX3
  return Bytes{kIsSigned ? _mm512_packs_epi16(first.raw, second.raw)
                         : _mm512_packus_epi16(first.raw, second.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Bytes{kIsSigned ? _mm256_packs_epi16(first.raw, second.raw)
                         : _mm256_packus_epi16(first.raw, second.raw)};
#else
  const hn::Repartition<std::conditional_t<kIsSigned, std::int8_t, std::uint8_t>, Floats> whole;
  const hn::Half<decltype(whole)> half;
  return hn::BitCast(kU8, hn::Combine(whole, hn::DemoteTo(half, hn::BitCast(kI16, second)),
                                      hn::DemoteTo(half, hn::BitCast(kI16, first))));
#endif
}

/// Joins four vectors of magnitudes' codes with their signs, two to a byte. Each 128 bits of the
/// result hold four bytes from those of each vector in turn. With kSaturates, a code may exceed 7.
template <bool kSaturates>
HWY_INLINE Bytes pack_codes(const Halves* codes, const Halves* signs) {
  Halves joined[2];
  FP4LAB_UNROLLED for (Index i = 0; i < 2; ++i) {
    Bytes code = narrow<std::int8_t>(codes[2 * i], codes[2 * i + 1]);
    if (kSaturates) code = hn::Min(code, hn::Set(kU8, 7));
    const Halves sign = halves(narrow<std::int8_t>(signs[2 * i], signs[2 * i + 1]));
    const Halves nibbles = hn::OrAnd(halves(code), hn::ShiftRight<4>(sign), hn::Set(kU16, 0x0808));
    joined[i] = halves(multiply_byte_pairs(hn::BitCast(kI16, nibbles), hn::Set(kI16, 0x1001)));
  }
  return narrow<std::uint8_t>(joined[0], joined[1]);
}

/// Past the cache if it `streams`, for which `to` must be aligned. That is fast only if the stores
/// to a cache line come straight after each other.
template <class Vector>
HWY_INLINE void store_results(const Vector* values, Index count, std::uint8_t* to, bool streams) {
  const hn::Repartition<std::int32_t, hn::DFromV<Vector>> words;
  constexpr Index kBytes = 4 * hn::MaxLanes(decltype(words)());
  FP4LAB_UNROLLED for (Index i = 0; i < count; ++i, to += kBytes) {
    if (streams) {
      hn::Stream(hn::BitCast(words, values[i]), words, reinterpret_cast<std::int32_t*>(to));
    } else {
      store_bytes(values[i], to);
    }
  }
}

}  // namespace FP4LAB_WIDTH
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
