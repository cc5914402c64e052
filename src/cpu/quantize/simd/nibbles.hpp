// Decoding 4-bit codes straight from their bytes. kernels.hpp gives the rules.
#pragma once

#include <array>

#include "cpu/quantize/simd/kernels.hpp"

namespace fp4lab::detail::simd {

/// So many codes must share a factor.
inline constexpr Index kNibbleRun = 16;
/// `decode_nibbles_down` takes lines in whole pieces of this size.
inline constexpr Extent kNibblePiece = {16, 32};

/// The value of each code. They must be exact in BF16, as in every format of up to 4 bits, and the
/// first must be +0.
struct NibbleValues {
  explicit NibbleValues(const std::array<float, 16>& of_codes) : values(of_codes) {
    for (std::size_t code = 0; code < values.size(); ++code) {
      low_bytes[code] = static_cast<std::uint8_t>(numeric::to_bits(values[code]) >> 16);
      high_bytes[code] = static_cast<std::uint8_t>(numeric::to_bits(values[code]) >> 24);
    }
  }

  std::array<float, 16> values;
  alignas(16) std::array<std::uint8_t, 16> low_bytes{};
  alignas(16) std::array<std::uint8_t, 16> high_bytes{};
};

/// value * factor, for `lines` of whole runs of codes, which follow one another in `out`. With
/// `stream`, which is as in DecodeOptions, `out` must be aligned to a run.
extern void (&decode_nibbles)(const NibbleValues& values, const Lines& lines, Spread spread,
                              float* out, bool stream);

/// The same, but each line becomes a column of `out`. The factors are transposed likewise: that of
/// code j of line i is `spread.factors[(j >> spread.shift) * lines.count + i]`.
extern void (&decode_nibbles_down)(const NibbleValues& values, const Lines& lines, Spread spread,
                                   float* out, Index out_pitch);

}  // namespace fp4lab::detail::simd
