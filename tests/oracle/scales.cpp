// The second level and the block scale: sections 2 and 3.
#include <algorithm>
#include <cmath>
#include <optional>

#include "oracle/formulas.hpp"

namespace fp4lab::oracle {
namespace {

/// I.
Fp32 in_input_type(const Format& input_type, Fp32 x) {
  return width(input_type) == 16 ? Fp32::from(convert(input_type, x.value())) : x;
}

Fp32 rounded(const Format& format, Fp32 x, Rounding rounding) {
  return Fp32::from(decode(format, encode(format, x.value(), rounding)));
}

int ceil_log2(Fp32 x) {
  const int n = floor_log2(x);
  return x == power_of_two(n) ? n : n + 1;
}

/// w.
int even_rule_bits(const Scheme& scheme) {
  if (scheme.dialect == Dialect::compressed_tensors && scheme.element == kE4M3) return 1;
  const bool is_integer = scheme.element.kind == Format::Kind::integer;
  return scheme.element.mantissa_bits - (is_integer ? 1 : 0);
}

/// e before it is clamped, or nothing where it would be the logarithm of 0.
std::optional<int> scale_exponent(const Scheme& scheme, Fp32 b) {
  const Fp32 m = largest_element(scheme);
  if (scheme.rule == Rule::rceil) {
    const bool takes_logarithm = scheme.dialect == Dialect::modelopt;
    const Fp32 needed = takes_logarithm ? b / m : b * (1 / m);
    if (needed == 0) return std::nullopt;
    return takes_logarithm ? static_cast<int>(std::ceil(log2(needed).value())) : ceil_log2(needed);
  }

  if (b == 0) return std::nullopt;
  const int n = floor_log2(b);
  const int emax = floor_log2(m);
  const Fp32 f = b / power_of_two(n);
  if (scheme.rule == Rule::ceil) return n - emax + (f > 1 ? 1 : 0);
  if (scheme.rule == Rule::even) {
    return n - emax + (f >= 2 - power_of_two(-(even_rule_bits(scheme) + 1)) ? 1 : 0);
  }
  if (scheme.dialect == Dialect::ggml) return static_cast<int>(std::floor(log2(b).value())) - emax;
  return n - emax;
}

Fp32 ggml_e4m3_scale(Fp32 v) {
  if (v >= 248) return 448;
  if (v < power_of_two(-6)) return Fp32(std::min(7.0F, std::floor((v * 512 + 0.5F).value()))) / 512;
  return rounded(kE4M3, v, Rounding::nearest_away);
}

}  // namespace

Fp32 largest_element(const Scheme& scheme) {
  return static_cast<float>(largest(scheme.element));
}

Fp32 largest_product(const Scheme& scheme) {
  return largest_element(scheme) * scheme.global_max;
}

Level second_level(const Scheme& scheme, const Format& input_type, Fp32 amax) {
  if (scheme.global == Global::none) return {};
  const Fp32 n = largest_product(scheme);
  if (scheme.dialect == Dialect::te) {
    const Fp32 s = amax == 0 ? 1 : std::min(n / amax, kMax);
    return {amax, s, 1 / s};
  }
  if (scheme.dialect == Dialect::compressed_tensors) {
    const Fp32 inverse = in_input_type(input_type, 1 / std::max(amax, power_of_two(-126)));
    Fp32 s = in_input_type(input_type, inverse * n);
    if (s == 0 || !is_finite(s)) s = 1;
    return {amax, s, std::min(1 / s, kMax)};
  }
  if (scheme.dialect == Dialect::vllm) {
    const Fp32 s = amax == 0 ? 1 : std::min((1 / amax) * n, kMax);
    return {amax, s, std::min(1 / s, kMax)};
  }
  Fp32 t = amax / n == 0 ? 1 : amax / n;
  if (scheme.dialect == Dialect::torchao && !is_finite(1 / t)) t = power_of_two(-127);
  return {amax, std::min(1 / t, kMax), t};
}

Fp32 power_of_two_scale(const Scheme& scheme, const Level& level, Fp32 a) {
  const Format& format = scheme.scale.value();
  const int lowest = std::max(floor_log2(Fp32::from(smallest_positive(format))), -127);
  const int highest = std::min(floor_log2(Fp32::from(largest(format))), 127);
  const std::optional<int> e = scale_exponent(scheme, std::min(a * level.encoding, kMax));
  return power_of_two(std::clamp(e.value_or(lowest), lowest, highest));
}

Fp32 unrounded_scale(const Scheme& scheme, const Format& input_type, const Level& level, Fp32 a) {
  const Fp32 m = largest_element(scheme);
  switch (scheme.dialect) {
    case Dialect::te:
      if (is_four_over_six(scheme.rule)) return (a / m) * level.encoding;
      return a * (level.encoding * (1 / m));
    case Dialect::modelopt:
      return a / (m * level.decoding);
    case Dialect::compressed_tensors:
      return level.encoding * in_input_type(input_type, a / m);
    case Dialect::vllm:
      return level.encoding * (a * (1 / m));
    default:
      return (a / m) / level.decoding;
  }
}

Fp32 rounded_scale(const Scheme& scheme, Fp32 v) {
  const Format& format = scheme.scale.value();
  const Fp32 smallest = Fp32::from(smallest_positive(format));
  const auto round = [&](Fp32 x) {
    return rounded(format, x, scheme.rule == Rule::up ? Rounding::up : Rounding::nearest_even);
  };
  switch (scheme.dialect) {
    case Dialect::torchao:
      return round(std::max(v, Fp32::from(smallest_normal(format))));
    case Dialect::modelopt:
      return round(v == 0 ? 1 : std::max(v, smallest));
    case Dialect::compressed_tensors:
      return round(v) == 0 ? std::max(power_of_two(-format.mantissa_bits), smallest) : round(v);
    case Dialect::ggml:
      return format == kE4M3 && scheme.rule == Rule::nearest ? ggml_e4m3_scale(v) : round(v);
    default:
      return round(v);
  }
}

bool is_fp8_recipe(const Scheme& scheme) {
  return scheme.dialect == Dialect::te && scheme.scale == kFp32 && scheme.global == Global::none &&
         (scheme.rule == Rule::nearest || scheme.rule == Rule::rceil);
}

Fp32 fp8_recipe_multiplier(const Scheme& scheme, const Format& input_type, Fp32 a) {
  Fp32 k = a == 0 ? 1 : largest_element(scheme) / a;
  if (!is_finite(k)) {
    k = input_type == kBf16 && !one_block_covers_tensor(scheme) ? Fp32::from(largest(kBf16)) : kMax;
  }
  return scheme.rule == Rule::rceil ? power_of_two(std::max(floor_log2(k), -126)) : k;
}

}  // namespace fp4lab::oracle
