// The library's codecs against the oracle's, at every code and every place where rounding turns.
#include "numeric/rounding.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "fp4lab/scheme.hpp"
#include "oracle/exact.hpp"
#include "oracle/scheme.hpp"
#include "scheme/catalog.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using oracle::Code;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct BothFormats {
  std::string name;
  numeric::Format ours;
  oracle::Format exact;
};

struct BothRoundings {
  std::string name;
  numeric::Rounding ours;
  oracle::Rounding exact;
};

BothFormats format_called(const std::string& name) {
  return {name, detail::find_format(name).value(), oracle::format_named(name)};
}

BothRoundings rounding_called(const std::string& name) {
  return {name, Scheme("nvfp4:round=" + name).spec().rounding, oracle::rounding_named(name)};
}

/// Every format of up to 8 bits that a scheme can name.
std::vector<BothFormats> small_formats() {
  std::vector<BothFormats> formats = {format_called("int4"), format_called("int8")};
  for (int x = 1; x <= 8; ++x) {
    for (int y = 0; x + y <= 8; ++y) {
      if (x + y < 8) formats.push_back(format_called(fmt::format("e{}m{}", x, y)));
      formats.push_back(format_called(fmt::format("ue{}m{}", x, y)));
    }
  }
  return formats;
}

/// Plain comparisons, because a million of Catch2's assertions are slow.
void require_same_code(const BothFormats& format, const BothRoundings& rounding, float x,
                       std::uint32_t random = 0) {
  const Code ours = numeric::encode(format.ours, x, rounding.ours, random);
  const Code exact = oracle::encode(format.exact, x, rounding.exact, random);
  if (ours == exact) return;
  FAIL(fmt::format("{} under {} with random bits {}: {:a} gives {:#x}, and the oracle {:#x}",
                   format.name, rounding.name, random, x, ours, exact));
}

/// At x and the FP32 values beside it, and at their negatives where the format has a sign.
void require_same_codes_around(const BothFormats& format, const BothRoundings& rounding, double x,
                               std::uint32_t random = 0) {
  const float centre = oracle::Fp32::from(x).value();
  for (const float y : {std::nextafter(centre, 0.0F), centre, std::nextafter(centre, kInfinity)}) {
    require_same_code(format, rounding, y, random);
    if (format.exact.has_sign) require_same_code(format, rounding, -y, random);
  }
}

/// The point `share` of the way from a code's value to the next one's. After the last code, that
/// is the value that would follow if the format went on.
double along_step(const oracle::Format& format, Code code, double share) {
  return std::lerp(magnitude(format, code), magnitude(format, code + 1), share);
}

void require_same_deterministic_codes(const BothFormats& format, Code stride) {
  for (const char* name : {"nearest-even", "nearest-away", "nearest-toward-zero", "toward-zero"}) {
    const BothRoundings rounding = rounding_called(name);
    for (const double x : {0.0, double{kInfinity}}) require_same_codes_around(format, rounding, x);
    for (Code back = 0; back <= largest_code(format.exact); back += stride) {
      for (const double share : {0.0, 0.5, 1.0}) {
        const Code code = largest_code(format.exact) - back;
        require_same_codes_around(format, rounding, along_step(format.exact, code, share));
      }
    }
  }
}

/// With Z of `range`, the result turns at 1 - Z / range of each step.
void require_same_stochastic_codes(const BothFormats& format, Code stride) {
  for (const std::uint32_t range : {65536U, 256U}) {
    const BothRoundings rounding = rounding_called(range == 256 ? "stochastic-8" : "stochastic");
    for (const std::uint32_t z : {0U, 1U, range / 3, range / 2, range - 1}) {
      const double share = 1 - static_cast<double>(z) / range;
      for (const double x : {0.0, double{kInfinity}}) {
        require_same_codes_around(format, rounding, x, z);
      }
      for (Code back = 0; back <= largest_code(format.exact); back += stride) {
        const Code code = largest_code(format.exact) - back;
        require_same_codes_around(format, rounding, along_step(format.exact, code, share), z);
      }
    }
  }
}

TEST_CASE("Every code decodes to the oracle's value") {
  std::vector<BothFormats> formats = small_formats();
  formats.push_back(format_called("bf16"));
  formats.push_back(format_called("fp16"));
  for (const BothFormats& format : formats) {
    for (std::uint32_t code = 0; code < 1U << width(format.exact); ++code) {
      const double ours = numeric::decode(format.ours, code);
      const double exact = oracle::decode(format.exact, code);
      if (std::isnan(ours) && std::isnan(exact)) continue;
      if (std::bit_cast<Code>(ours) == std::bit_cast<Code>(exact)) continue;
      FAIL(fmt::format("{}: {:#x} is {}, and in the oracle {}", format.name, code, ours, exact));
    }
  }
  SUCCEED();
}

TEST_CASE("Every value and tie of every small format rounds as in the oracle") {
  for (const BothFormats& format : small_formats()) require_same_deterministic_codes(format, 1);
  SUCCEED();
}

TEST_CASE("Stochastic rounding turns where the oracle's does") {
  for (const BothFormats& format : small_formats()) {
    if (format.exact.has_sign) require_same_stochastic_codes(format, 1);
  }
  SUCCEED();
}

TEST_CASE("BF16 and FP16 round as in the oracle in every binade") {
  constexpr Code kStride = 61;  // odd, so that ties meet codes of both parities
  for (const char* name : {"bf16", "fp16"}) {
    require_same_deterministic_codes(format_called(name), kStride);
    require_same_stochastic_codes(format_called(name), kStride);
  }
  SUCCEED();
}

}  // namespace
}  // namespace fp4lab::test
