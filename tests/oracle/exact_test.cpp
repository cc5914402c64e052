// The oracle's own foundations, against the processor's IEEE arithmetic and published answers.
#include "oracle/exact.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "oracle/random_bits.hpp"
#include "support/catch.hpp"

namespace fp4lab::oracle {
namespace {

bool same(Fp32 a, float b) {
  if (std::isnan(b)) return std::isnan(a.value());
  return std::bit_cast<std::uint32_t>(a.value()) == std::bit_cast<std::uint32_t>(b);
}

/// Edges of the exponent crossed with edges of the mantissa, which makes ties and overflows.
std::vector<float> edge_values() {
  std::vector<float> values;
  for (const std::uint32_t exponent : {0, 1, 2, 64, 103, 126, 127, 128, 151, 190, 254, 255}) {
    for (const std::uint32_t mantissa : {0, 1, 3, 0x400000, 0x2AAAAB, 0x7FFFFF}) {
      values.push_back(std::bit_cast<float>(exponent << 23 | mantissa));
      values.push_back(-values.back());
    }
  }
  return values;
}

void require_ieee_results(float a, float b) {
  CAPTURE(a, b);
  REQUIRE(same(Fp32(a) + b, a + b));
  REQUIRE(same(Fp32(a) - b, a - b));
  REQUIRE(same(Fp32(a) * b, a * b));
  REQUIRE(same(Fp32(a) / b, a / b));
  const double product = double{a} * b;
  REQUIRE(same(Fp32::from(product), static_cast<float>(product)));
  if (std::isfinite(product)) REQUIRE(add_in_fp64(product, a) == product + a);
}

TEST_CASE("The oracle's FP32 operations are IEEE 754's") {
  const std::vector<float> edges = edge_values();
  for (const float a : edges) {
    for (const float b : edges) require_ieee_results(a, b);
  }
  std::mt19937 random(1);
  const auto any_float = [&] { return std::bit_cast<float>(static_cast<std::uint32_t>(random())); };
  for (int i = 0; i < 5000; ++i) {
    const float a = any_float();
    require_ieee_results(a, any_float());
  }
}

TEST_CASE("The oracle's logarithm and square root are correctly rounded") {
  for (const float x : edge_values()) {
    if (!std::isfinite(x) || x <= 0) continue;
    CAPTURE(x);
    REQUIRE(same(log2(Fp32(x)), static_cast<float>(std::log2(double{x}))));
  }
  for (int n = 2; n <= 256; n *= 2) {
    REQUIRE(same(inverse_square_root(n), static_cast<float>(1 / std::sqrt(n))));
  }
}

TEST_CASE("The oracle's formats have the documented ranges") {
  struct Range {
    const char* name;
    double largest;
    double smallest;
  };
  for (const Range& range :
       {Range{"e2m1", 6, 0.5}, Range{"e2m3", 7.5, 0x1p-3}, Range{"e3m2", 28, 0x1p-4},
        Range{"e4m3", 448, 0x1p-9}, Range{"e5m2", 57344, 0x1p-16}, Range{"ue5m3", 114688, 0x1p-17},
        Range{"e8m0", 0x1p127, 0x1p-127}, Range{"int4", 7, 1}, Range{"int8", 127, 1},
        Range{"fp16", 65504, 0x1p-24}}) {
    CAPTURE(range.name);
    CHECK(largest(format_named(range.name)) == range.largest);
    CHECK(smallest_positive(format_named(range.name)) == range.smallest);
  }
}

TEST_CASE("The oracle's Philox gives Random123's known answers") {
  using Words = std::array<std::uint32_t, 4>;
  constexpr std::uint64_t kOnes = std::numeric_limits<std::uint64_t>::max();
  CHECK(philox(0, 0, 0) == Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8});
  CHECK(philox(kOnes, kOnes, kOnes) == Words{0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD});
  CHECK(philox(0x299F31D0A4093822, 0x85A308D3243F6A88, 0x0370734413198A2E) ==
        Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1});
}

}  // namespace
}  // namespace fp4lab::oracle
