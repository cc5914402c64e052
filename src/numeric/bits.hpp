// FP32 values as bits, on the host and on the device.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define FP4LAB_HD __host__ __device__
#else
#define FP4LAB_HD
#endif

namespace fp4lab::numeric {

inline constexpr std::uint32_t kSignBit = 0x80000000U;
inline constexpr std::uint32_t kMagnitudeMask = 0x7FFFFFFFU;
inline constexpr std::uint32_t kExponentMask = 0x7F800000U;
inline constexpr std::uint32_t kMantissaMask = 0x007FFFFFU;
inline constexpr std::uint32_t kQuietNan = 0x7FC00000U;
inline constexpr float kFloatMax = 0x1.FFFFFEp127F;
inline constexpr float kFloatMinNormal = 0x1p-126F;

FP4LAB_HD inline std::uint32_t to_bits(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

FP4LAB_HD inline float from_bits(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

FP4LAB_HD inline bool is_finite(float value) {
  return (to_bits(value) & kMagnitudeMask) < kExponentMask;
}

FP4LAB_HD inline bool is_nan(float value) {
  return (to_bits(value) & kMagnitudeMask) > kExponentMask;
}

FP4LAB_HD inline bool is_negative(float value) {
  return (to_bits(value) & kSignBit) != 0;
}

FP4LAB_HD inline float magnitude(float value) {
  return from_bits(to_bits(value) & kMagnitudeMask);
}

FP4LAB_HD inline float with_sign_of(float value, float sign) {
  return from_bits((to_bits(value) & kMagnitudeMask) | (to_bits(sign) & kSignBit));
}

/// 2^exponent, for exponents from -149 to 127.
FP4LAB_HD inline float power_of_two(int exponent) {
  return exponent >= -126 ? from_bits(static_cast<std::uint32_t>(exponent + 127) << 23)
                          : from_bits(1U << (exponent + 149));
}

/// floor(log2(value)) of a positive integer.
FP4LAB_HD constexpr int top_bit(std::uint32_t value) {
  int position = 0;
  for (int step = 16; step > 0; step /= 2) {
    if ((value >> (position + step)) != 0) position += step;
  }
  return position;
}

}  // namespace fp4lab::numeric
