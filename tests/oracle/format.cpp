#include "oracle/format.hpp"

#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>

namespace fp4lab::oracle {
namespace {

using Kind = Format::Kind;

Code codes_in(int bits) {
  return Code{1} << bits;
}

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

}  // namespace

Format format_named(std::string_view name) {
  if (name == "e4m3" || name == "ue4m3") return kE4M3;
  if (name == "e5m2") return {Kind::ieee, true, 5, 2, 15};
  if (name == "ue5m3") return {Kind::one_nan, false, 5, 3, 15};
  if (name == "e8m0" || name == "ue8m0") return {Kind::exponent_only, false, 8, 0, 127};
  if (name == "int4") return {Kind::integer, true, 0, 3, 0};
  if (name == "int8") return {Kind::integer, true, 0, 7, 0};
  if (name == "fp16") return kFp16;
  if (name == "bf16") return kBf16;
  if (name == "fp32") return kFp32;

  const bool has_sign = !name.starts_with('u');
  const std::string_view rest = name.substr(has_sign ? 0 : 1);
  if (rest.size() != 4 || rest[0] != 'e' || !is_digit(rest[1]) || rest[1] == '0' ||
      rest[2] != 'm' || !is_digit(rest[3])) {
    throw std::invalid_argument("the oracle has no format " + std::string(name));
  }
  const int exponent_bits = rest[1] - '0';
  return {Kind::finite, has_sign, exponent_bits, rest[3] - '0', (1 << (exponent_bits - 1)) - 1};
}

int width(const Format& format) {
  return (format.has_sign ? 1 : 0) + format.exponent_bits + format.mantissa_bits;
}

Code sign_bit(const Format& format) {
  return codes_in(format.exponent_bits + format.mantissa_bits);
}

Code largest_code(const Format& format) {
  const Code all_ones = sign_bit(format) - 1;
  if (format.kind == Kind::ieee) return all_ones - codes_in(format.mantissa_bits);
  return has_nan(format) ? all_ones - 1 : all_ones;
}

bool has_nan(const Format& format) {
  return format.kind != Kind::finite && format.kind != Kind::integer;
}

Code nan_code(const Format& format) {
  return sign_bit(format) - 1;
}

double magnitude(const Format& format, Code code) {
  if (format.kind == Kind::integer) return std::ldexp(static_cast<double>(code), -format.bias);
  const Code leading_one = codes_in(format.mantissa_bits);
  const Code fraction = code % leading_one;
  const int exponent = static_cast<int>(code >> format.mantissa_bits);
  const int unit = -format.bias - format.mantissa_bits;
  if (exponent == 0 && format.kind != Kind::exponent_only) {
    return std::ldexp(static_cast<double>(fraction), 1 + unit);
  }
  return std::ldexp(static_cast<double>(leading_one + fraction), exponent + unit);
}

double largest(const Format& format) {
  return magnitude(format, largest_code(format));
}

double smallest_positive(const Format& format) {
  return magnitude(format, format.kind == Kind::exponent_only ? 0 : 1);
}

double smallest_normal(const Format& format) {
  return magnitude(format, format.kind == Kind::exponent_only ? 0 : codes_in(format.mantissa_bits));
}

Code with_sign(const Format& format, Code magnitude_code, bool negative) {
  if (!negative || !format.has_sign) return magnitude_code;
  if (format.kind != Kind::integer) return sign_bit(format) + magnitude_code;
  return magnitude_code == 0 ? 0 : 2 * sign_bit(format) - magnitude_code;
}

double decode(const Format& format, Code code) {
  const bool negative = format.has_sign && (code & sign_bit(format)) != 0;
  const Code rest = code % sign_bit(format);
  if (format.kind == Kind::integer) {
    return negative ? -magnitude(format, sign_bit(format) - rest) : magnitude(format, rest);
  }
  if (rest <= largest_code(format)) {
    return negative ? -magnitude(format, rest) : magnitude(format, rest);
  }
  if (format.kind == Kind::ieee && rest == largest_code(format) + 1) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return negative ? -kInfinity : kInfinity;
  }
  return std::numeric_limits<double>::quiet_NaN();
}

}  // namespace fp4lab::oracle
