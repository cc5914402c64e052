// From an input to its code and back: sections 4 to 6.
#include <algorithm>

#include "oracle/formulas.hpp"

namespace fp4lab::oracle {
namespace {

constexpr Code kE2M1NegativeZero = 8;

/// Overflow saturates only if both parts of the result were finite.
Fp32 saturated(Fp32 result, Fp32 part, Fp32 other_part) {
  return is_finite(part) && is_finite(other_part) ? std::clamp(result, -kMax, kMax) : result;
}

bool has_plain_second_level(const Scheme& scheme) {
  return scheme.global != Global::none && !scheme.prescale;
}

}  // namespace

Fp32 scaled_value(const Scheme& scheme, const Level& level, Fp32 s, Fp32 x) {
  if (scheme.dialect == Dialect::torchao) return x * std::min(level.encoding / s, kMax);
  const Fp32 divisor =
      scheme.dialect == Dialect::compressed_tensors ? s / level.encoding : s * level.decoding;
  if (divisor == 0 && scheme.dialect != Dialect::te) return x * 0;
  if (scheme.dialect == Dialect::te || scheme.dialect == Dialect::vllm) {
    return x * std::min(1 / divisor, kMax);
  }
  return x / divisor;
}

Code element_code(const Scheme& scheme, Fp32 p, std::uint32_t random) {
  const Code code = encode(scheme.element, p.value(), scheme.rounding, random);
  if (scheme.element != kE2M1) return code;
  switch (scheme.dialect) {
    case Dialect::compressed_tensors:
      return p == 0 ? 0 : code;
    case Dialect::modelopt:
      if (p != 0) return code;
      return gives_powers_of_two(scheme.rule) ? kE2M1NegativeZero : 0;
    case Dialect::ggml:
      return code == kE2M1NegativeZero ? 0 : code;
    default:
      return code;
  }
}

bool searches_elements(const Scheme& scheme) {
  return scheme.dialect == Dialect::ggml && scheme.element == kE2M1 &&
         scheme.rounding == Rounding::nearest_toward_zero && !scheme.prescale && scheme.scale;
}

Code closest_element(Fp32 s, Fp32 x) {
  Code closest = 0;
  Fp32 least = abs(x);
  for (Code code = 1; code < 16; ++code) {
    const Fp32 distance = abs(static_cast<float>(decode(kE2M1, code)) * s - x);
    if (distance < least) {
      closest = code;
      least = distance;
    }
  }
  return closest;
}

bool stores_amax(const Scheme& scheme) {
  return has_plain_second_level(scheme) && scheme.dialect == Dialect::te;
}

bool stores_global_scale(const Scheme& scheme) {
  return has_plain_second_level(scheme) &&
         (scheme.dialect == Dialect::compressed_tensors || scheme.dialect == Dialect::vllm);
}

Fp32 decoding_factor(const Scheme& scheme, const Level& level, Fp32 s) {
  if (stores_global_scale(scheme)) return saturated(s / level.encoding, s, level.encoding);
  if (stores_amax(scheme) && level.decoding > power_of_two(-128)) {
    const Fp32 d = (s * level.amax) * (1 / largest_product(scheme));
    if (is_finite(d)) return d;
  }
  return saturated(s * level.decoding, s, level.decoding);
}

Fp32 decoded_value(const Scheme& scheme, Code code, Fp32 d) {
  const bool drops_sign = scheme.dialect == Dialect::ggml || (scheme.dialect == Dialect::modelopt &&
                                                              !gives_powers_of_two(scheme.rule));
  if (drops_sign && scheme.element == kE2M1 && code == kE2M1NegativeZero) code = 0;
  const Fp32 q = static_cast<float>(decode(scheme.element, code));
  return saturated(q * d, q, d);
}

}  // namespace fp4lab::oracle
