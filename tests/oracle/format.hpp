// Number formats as lists of values. A `double` only carries a value here: it holds every value of
// every format exactly.
#pragma once

#include <cstdint>
#include <string_view>

namespace fp4lab::oracle {

using Code = std::uint64_t;

struct Format {
  enum class Kind : std::uint8_t {
    finite,         // every code is a number
    one_nan,        // all ones, of either sign, is NaN
    ieee,           // the highest exponent holds the infinities and NaN
    exponent_only,  // as one_nan, and code 0 is a power of two like the others
    integer,        // two's complement, worth code * 2^-bias
  };

  Kind kind = Kind::finite;
  bool has_sign = true;
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;

  friend bool operator==(const Format&, const Format&) = default;
};

inline constexpr Format kE2M1 = {Format::Kind::finite, true, 2, 1, 1};
inline constexpr Format kE4M3 = {Format::Kind::one_nan, true, 4, 3, 7};
inline constexpr Format kFp16 = {Format::Kind::ieee, true, 5, 10, 15};
inline constexpr Format kBf16 = {Format::Kind::ieee, true, 8, 7, 127};
inline constexpr Format kFp32 = {Format::Kind::ieee, true, 8, 23, 127};
inline constexpr Format kFp64 = {Format::Kind::ieee, true, 11, 52, 1023};

/// A format as scheme strings spell it. Throws std::invalid_argument for any other name.
Format format_named(std::string_view name);

/// How many bits a code has, with its sign.
int width(const Format& format);
/// The bit above the magnitude.
Code sign_bit(const Format& format);
/// The code of the largest finite value. Magnitudes rise from code 0 up to it.
Code largest_code(const Format& format);
bool has_nan(const Format& format);
/// All ones but the sign.
Code nan_code(const Format& format);

/// The value of a code without its sign, as if no code were special.
double magnitude(const Format& format, Code code);
double largest(const Format& format);
double smallest_positive(const Format& format);
double smallest_normal(const Format& format);

/// The code of a magnitude with a sign.
Code with_sign(const Format& format, Code magnitude_code, bool negative);
double decode(const Format& format, Code code);

}  // namespace fp4lab::oracle
