#include "oracle/exact.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "oracle/rational.hpp"

namespace fp4lab::oracle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Rational value_of(const Format& format, Code code) {
  return exactly(magnitude(format, code));
}

/// The highest code up to `last` whose value does not exceed x, or else 0. Bisecting with an
/// approximation only says where to start; exact comparisons decide.
Code code_below(const Format& format, Code last, const Rational& x) {
  const double approximation = roughly(x);
  Code code = 0;
  for (Code step = sign_bit(format) / 2; step > 0; step /= 2) {
    if (code + step <= last && magnitude(format, code + step) <= approximation) code += step;
  }
  while (code > 0 && compare(value_of(format, code), x) > 0) --code;
  while (code < last && compare(value_of(format, code + 1), x) <= 0) ++code;
  return code;
}

/// Whether a value that lies `share` of the way from code `low` to the next goes to the next.
bool goes_up(const Rational& share, Code low, Rounding rounding, std::uint32_t random) {
  if (rounding == Rounding::toward_zero) return false;
  if (rounding == Rounding::up) return share.numerator > 0;
  if (rounding == Rounding::stochastic) return compare(share + Rational{random, 65536}, {1}) >= 0;
  const int side = compare(share, {1, 2});
  if (side != 0) return side > 0;
  return rounding == Rounding::nearest_even ? low % 2 == 1 : rounding == Rounding::nearest_away;
}

/// The code up to `last` that a magnitude rounds to.
Code search(const Format& format, Code last, const Rational& x, Rounding rounding,
            std::uint32_t random = 0) {
  const Code low = code_below(format, last, x);
  if (low == last) return last;
  const Rational lo = value_of(format, low);
  const Rational hi = value_of(format, low + 1);
  return goes_up((x - lo) / (hi - lo), low, rounding, random) ? low + 1 : low;
}

/// IEEE 754 rounds as if infinity's code were one more finite value. `zero_is_negative` gives the
/// sign of an exact zero, which rationals do not have.
double round_ieee(const Format& format, const Rational& x, bool zero_is_negative = false) {
  if (x.numerator == 0) return zero_is_negative ? -0.0 : 0.0;
  const bool negative = x.numerator < 0;
  const Code code = search(format, largest_code(format) + 1, negative ? -x : x,  //
                           Rounding::nearest_even);
  return decode(format, with_sign(format, code, negative));
}

Fp32 round_fp32(const Rational& x, bool zero_is_negative = false) {
  return static_cast<float>(round_ieee(kFp32, x, zero_is_negative));
}

double add(const Format& format, double a, double b) {
  if (std::isnan(a) || std::isnan(b) || (std::isinf(a) && a == -b)) return kNan;
  if (a == 0 && b == 0) return std::signbit(a) ? b : a;
  if (std::isinf(a) || b == 0) return a;
  if (std::isinf(b) || a == 0) return b;
  return round_ieee(format, exactly(a) + exactly(b));
}

Fp32 signed_as(bool negative, double magnitude) {
  return static_cast<float>(negative ? -magnitude : magnitude);
}

/// Transformer Engine's software path adds its noise in FP32, so the sum is itself rounded.
Code round_with_random_byte(const Format& format, double x, std::uint32_t byte) {
  const Code last = largest_code(format);
  const Code low = code_below(format, last, exactly(x));
  if (low == last) return last;
  const Fp32 step = Fp32::from(magnitude(format, low + 1)) - Fp32::from(magnitude(format, low));
  const Fp32 sum = Fp32::from(x) + (Fp32::from(byte) / 256) * step;
  return code_below(format, last, exactly(sum.value()));
}

}  // namespace

Code encode(const Format& format, double value, Rounding rounding, std::uint32_t random) {
  const double x = std::min(std::abs(value), largest(format));
  const Code code = rounding == Rounding::stochastic_8
                        ? round_with_random_byte(format, x, random)
                        : search(format, largest_code(format), exactly(x), rounding, random);
  return with_sign(format, code, std::signbit(value));
}

double convert(const Format& format, double value) {
  if (!std::isfinite(value)) return value;
  // Nothing outside this range rounds differently from its ends, in formats of up to 32 bits.
  const double x = value == 0 ? 0 : std::clamp(std::abs(value), 0x1p-200, 0x1p200);
  return std::copysign(round_ieee(format, exactly(x)), value);
}

double add_in_fp64(double a, double b) {
  return add(kFp64, a, b);
}

Fp32 Fp32::from(double value) {
  if (std::isnan(value)) return kNan;
  return static_cast<float>(convert(kFp32, value));
}

Fp32 operator+(Fp32 a, Fp32 b) {
  return static_cast<float>(add(kFp32, a.value(), b.value()));
}

Fp32 operator-(Fp32 a, Fp32 b) {
  return a + -b;
}

Fp32 operator*(Fp32 a, Fp32 b) {
  if (std::isnan(a.value()) || std::isnan(b.value())) return kNan;
  const bool negative = std::signbit(a.value()) != std::signbit(b.value());
  if (!is_finite(a) || !is_finite(b))
    return a == 0 || b == 0 ? kNan : signed_as(negative, kInfinity);
  return round_fp32(exactly(a.value()) * exactly(b.value()), negative);
}

Fp32 operator/(Fp32 a, Fp32 b) {
  if (std::isnan(a.value()) || std::isnan(b.value())) return kNan;
  const bool negative = std::signbit(a.value()) != std::signbit(b.value());
  if (!is_finite(b)) return is_finite(a) ? signed_as(negative, 0) : kNan;
  if (!is_finite(a) || b == 0) return a == 0 ? kNan : signed_as(negative, kInfinity);
  return round_fp32(exactly(a.value()) / exactly(b.value()), negative);
}

bool is_finite(Fp32 x) {
  return std::isfinite(x.value());
}

Fp32 abs(Fp32 x) {
  return std::abs(x.value());
}

Fp32 power_of_two(int exponent) {
  return round_fp32({1, 1, exponent});
}

int floor_log2(Fp32 x) {
  const Rational exact = exactly(x.value());
  return static_cast<int>(msb(exact.numerator)) + exact.exponent;
}

Fp32 ratio(std::uint64_t numerator, std::uint64_t denominator) {
  return round_fp32({numerator, denominator});
}

// The next two results are exact or irrational, so never a tie, and 96 bits settle their rounding.
constexpr int kIrrationalBits = 96;

Fp32 inverse_square_root(int n) {
  const Integer square = (Integer(1) << (2 * kIrrationalBits)) / n;
  return round_fp32({sqrt(square), 1, -kIrrationalBits});
}

Fp32 log2(Fp32 x) {
  // Squaring a value in [1, 2) doubles its logarithm, whose next bit is 1 if the square reaches 2.
  constexpr int kPoint = 2 * kIrrationalBits;
  const Integer significand = exactly(x.value()).numerator;
  Integer fixed_point = significand << (kPoint - msb(significand));
  Integer logarithm = floor_log2(x);
  for (int bit = 0; bit < kIrrationalBits; ++bit) {
    fixed_point = (fixed_point * fixed_point) >> kPoint;
    logarithm *= 2;
    if (bit_test(fixed_point, kPoint + 1)) {
      fixed_point >>= 1;
      ++logarithm;
    }
  }
  return round_fp32({logarithm, 1, -kIrrationalBits});
}

}  // namespace fp4lab::oracle
