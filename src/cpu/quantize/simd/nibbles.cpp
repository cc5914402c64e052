// From packed 4-bit codes to values, through a table.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/nibbles.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/simd/native-inl.hpp"
#include "cpu/quantize/simd/nibbles.hpp"
#include "tensor/access.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

class NibbleTable {
 public:
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit NibbleTable(const NibbleValues& from) : values_(load(from.values.data())) {}

  /// Of the lowest nibble of each lane.
  [[nodiscard]] HWY_INLINE Lane value(Ints codes) const {
    return Lane{_mm512_maskz_permutexvar_ps(0xFFFF, codes.raw, values_.raw)};
  }

 private:
  Lane values_;
#else
  HWY_INLINE explicit NibbleTable(const NibbleValues& from)
      : low_(hn::LoadDup128(kU8, from.low_bytes.data())),
        high_(hn::LoadDup128(kU8, from.high_bytes.data())) {}

  /// Of the lowest nibble of each lane. The other bytes look up the code 0, and so stay zero.
  [[nodiscard]] HWY_INLINE Lane value(Ints codes) const {
    const Ints code = hn::And(codes, splat_bits(0xF));
    return floats(hn::Or(hn::TableLookupBytes(low_, hn::ShiftLeft<16>(code)),
                         hn::TableLookupBytes(high_, hn::ShiftLeft<24>(code))));
  }

 private:
  Bytes low_;
  Bytes high_;
#endif
};

/// Code i is the lowest nibble of lane i.
HWY_INLINE Ints load_nibbles(const std::byte* from) {
  const auto shifts = hn::ShiftLeft<2>(hn::And(hn::Iota(kU32, 0), hn::Set(kU32, 7)));
  auto words = hn::Set(kU32, kLanes == 4 ? read_unaligned<std::uint16_t>(from)
                                         : read_unaligned<std::uint32_t>(from));
  if constexpr (kLanes == 16) {
    words = hn::IfThenElse(hn::FirstN(kU32, 8), words,
                           hn::Set(kU32, read_unaligned<std::uint32_t>(from + 4)));
  }
  return hn::BitCast(kI32, hn::Shr(words, shifts));
}

template <bool kStream>
void decode_runs(const NibbleValues& values, const Lines lines, BroadcastFactors factors,
                 float* HWY_RESTRICT out) {
  const NibbleTable table(values);
  Index at = 0;
  for (Index line = 0; line < lines.count; ++line) {
    const std::byte* from = lines.start + line * lines.stride;
    for (Index i = 0; i < lines.bytes; i += kNibbleRun / 2, at += kNibbleRun) {
      const Lane factor = factors.at(at);
      for (Index j = 0; j < kNibbleRun; j += kLanes) {
        const Lane value = table.value(load_nibbles(from + i + j / 2)) * factor;
        if constexpr (kStream) {
          hn::Stream(value, kF32, out + at + j);
        } else {
          store(value, out + at + j);
        }
      }
    }
  }
}

void decode_nibbles(const NibbleValues& values, const Lines& lines, Spread spread, float* out,
                    bool stream) {
  (stream ? decode_runs<true> : decode_runs<false>)(values, lines, {spread}, out);
}

// Transposing codes takes an eighth of the shuffles that their values would.
void decode_nibbles_down(const NibbleValues& values, const Lines& all, Spread spread,
                         float* HWY_RESTRICT out, Index out_pitch) {
  const NibbleTable table(values);
  const Lines lines = all;
  for (Index first = 0; first < 2 * lines.bytes; first += kNibblePiece.cols) {
    for (Index line = 0; line < lines.count; line += kLanes) {
      Ints words[4];
      const std::byte* from = lines.start + line * lines.stride + first / 2;
      load_transposed(from, lines.stride, words);
      Index col = first;
      Index below = lines.count * lines.stride + (first > 0 ? kNibblePiece.cols / 2 - 1 : 0);
      for (Ints codes : words) {
        // The codes of the next tile, from the first byte to the last.
        for (Index i = 0; i < kLanes / 4; ++i, below += lines.stride)
          prefetch_beyond<2>(from, below);
        const Lane factor = load(spread.factors + (col >> spread.shift) * lines.count + line);
        for (Index i = 0; i < 8; ++i, ++col, codes = hn::ShiftRight<4>(codes)) {
          float* to = out + col * out_pitch + line;
          // The next tile goes on in the same rows of `out`.
          prefetch_beyond<2>(reinterpret_cast<const std::byte*>(to), 4 * lines.count);
          store(table.value(codes) * factor, to);
        }
      }
    }
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(decode_nibbles)
FP4LAB_DISPATCH(decode_nibbles_down)
#endif
