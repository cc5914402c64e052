// Values to codes and back: by instruction where the target has one, and otherwise in software.
// `narrow` must be a constant where these are called. The first value has the lowest bits.
#pragma once

#include <algorithm>
#include <cmath>

#include "numeric/philox.hpp"
#include "ptx/ptx.hpp"

namespace fp4lab::gpu {

using numeric::from_bits;
using numeric::to_bits;

FP4LAB_DEVICE bool has_cvt(Narrow narrow) {
  return ptx::has(narrow == Narrow::e2m1 ? Feature::fp4_cvt : Feature::fp8_cvt);
}

FP4LAB_DEVICE int bits_of(Narrow narrow) {
  return narrow == Narrow::e2m1 ? 4 : 8;
}

/// A magnitude within the format's range, and the start of its binade or of the lowest one.
struct Clamped {
  float size;
  std::uint32_t binade;
};

FP4LAB_DEVICE Clamped clamp_to(const numeric::Format& format, float value) {
  const float size = fminf(fabsf(value), numeric::max_value(format));
  return {size, to_bits(fmaxf(size, numeric::min_normal(format))) & numeric::kExponentMask};
}

/// `steps` counts the binade's own steps from zero.
FP4LAB_DEVICE std::uint32_t code_from_steps(const numeric::Format& format, float value,
                                            std::uint32_t binade, std::uint32_t steps) {
  const std::uint32_t above_lowest = binade - to_bits(numeric::min_normal(format));
  const std::uint32_t sign = to_bits(value) >> 31 << numeric::magnitude_bits(format);
  const std::uint32_t code = steps + (above_lowest >> (23 - format.mantissa_bits)) + sign;
  return std::isnan(value) ? numeric::magnitude_mask(format) : code;
}

FP4LAB_DEVICE std::uint32_t software_nearest(Narrow narrow, float value) {
  const numeric::Format format = format_of(narrow);
  const auto [size, binade] = clamp_to(format, value);
  // A number whose last place is one step, so that adding it does the rounding.
  const std::uint32_t shifter = binade + ((23 - format.mantissa_bits) << 23);
  return code_from_steps(format, value, binade, to_bits(size + from_bits(shifter)) - shifter);
}

FP4LAB_DEVICE std::uint32_t software_stochastic(Narrow narrow, float value, std::uint32_t random) {
  const numeric::Format format = format_of(narrow);
  const auto [size, binade] = clamp_to(format, value);
  // 2^16 over the step: a power of two, so the product is exact.
  const float gain = from_bits(((2U * 127 + 16 + format.mantissa_bits) << 23) - binade);
  const auto fixed_point = static_cast<std::uint32_t>(size * gain);
  return code_from_steps(format, value, binade, (fixed_point + random) >> 16);
}

FP4LAB_DEVICE std::uint32_t encode_two(Narrow narrow, float first, float second) {
  if (has_cvt(narrow)) return ptx::cvt_rn_x2(narrow, second, first);
  return software_nearest(narrow, first) | software_nearest(narrow, second) << bits_of(narrow);
}

FP4LAB_DEVICE std::uint32_t encode_four(Narrow narrow, const float* x) {
  return encode_two(narrow, x[0], x[1]) | encode_two(narrow, x[2], x[3]) << 2 * bits_of(narrow);
}

FP4LAB_DEVICE std::uint32_t encode_four(Narrow narrow, const float* x, std::uint32_t random) {
  if (ptx::has(Feature::stochastic_cvt)) {
    return ptx::cvt_rs_x4(narrow, x[3], x[2], x[1], x[0], random);
  }
  const auto sharing = numeric::bit_sharing(format_of(narrow), numeric::Rounding::stochastic);
  std::uint32_t codes = 0;
  FP4LAB_UNROLL
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t share = numeric::random_share(random, i, sharing);
    codes |= software_stochastic(narrow, x[i], share) << i * bits_of(narrow);
  }
  return codes;
}

/// Of a power of two that E8M0 holds, or of NaN.
FP4LAB_DEVICE std::uint32_t encode_e8m0(float scale) {
  if (ptx::has(Feature::fp4_cvt)) return ptx::cvt_rz_ue8m0x2(0, scale);
  return (to_bits(scale) >> 23) & 0xFFU;
}

/// Only where `has_cvt`.
FP4LAB_DEVICE void decode_four(Narrow narrow, std::uint32_t codes, float* x) {
  FP4LAB_UNROLL
  for (int i = 0; i < 4; i += 2) {
    const std::uint32_t halves = ptx::cvt_f16x2(narrow, codes >> i * bits_of(narrow));
    x[i] = ptx::cvt_f32_f16(halves);
    x[i + 1] = ptx::cvt_f32_f16(halves >> 16);
  }
}

}  // namespace fp4lab::gpu
