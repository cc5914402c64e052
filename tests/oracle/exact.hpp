// Arithmetic that is done in rationals and then rounded once, by searching a format's values.
#pragma once

#include <compare>
#include <cstdint>

#include "oracle/format.hpp"

namespace fp4lab::oracle {

enum class Rounding : std::uint8_t {
  nearest_even,
  nearest_away,
  nearest_toward_zero,
  toward_zero,
  up,  // of the magnitude
  stochastic,
  stochastic_8,
};

/// The code that a number or an infinity rounds to, saturating. `random` is the 16 or 8 bits that
/// the stochastic roundings spend.
Code encode(const Format& format, double value, Rounding rounding, std::uint32_t random = 0);

/// IEEE 754's conversion: to nearest even, overflowing to infinity.
double convert(const Format& format, double value);

double add_in_fp64(double a, double b);

/// An FP32 value whose operators follow IEEE 754 without the processor's arithmetic.
class Fp32 {
 public:
  constexpr Fp32() = default;
  /// Implicit, so that formulas can be written as they are in the docs.
  constexpr Fp32(float value) : value_(value) {}
  /// Rounds as `convert` does.
  static Fp32 from(double value);

  [[nodiscard]] constexpr float value() const { return value_; }

  constexpr Fp32 operator-() const { return -value_; }
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
  friend auto operator<=>(const Fp32&, const Fp32&) = default;

 private:
  float value_ = 0;
};

Fp32 operator+(Fp32 a, Fp32 b);
Fp32 operator-(Fp32 a, Fp32 b);
Fp32 operator*(Fp32 a, Fp32 b);
Fp32 operator/(Fp32 a, Fp32 b);

inline constexpr Fp32 kMax = 0x1.fffffep127F;

bool is_finite(Fp32 x);
Fp32 abs(Fp32 x);
Fp32 power_of_two(int exponent);
/// Of a positive finite value.
int floor_log2(Fp32 x);

/// These three are correctly rounded; their arguments are positive and finite.
Fp32 ratio(std::uint64_t numerator, std::uint64_t denominator);
Fp32 inverse_square_root(int n);
Fp32 log2(Fp32 x);

}  // namespace fp4lab::oracle
