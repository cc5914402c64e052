// The FP4 kernel's shortcuts against the plain model, on both sides of each bound that allows one.
#include <cmath>

#include "fp4lab/quantize.hpp"
#include "gemm/hostile.hpp"
#include "gemm/routes.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

constexpr std::uint8_t kHalfCode = 1;
constexpr std::uint8_t kOneCode = 2;
constexpr std::uint8_t kMinusCode = 8;

/// A group whose first element is its only one.
struct LoneElement {
  int group;
  int code;
  int exponent;  // of the scale
};

QuantizedTensor row_of(std::initializer_list<LoneElement> elements) {
  std::vector<std::uint8_t> codes(64);
  std::vector<std::uint8_t> scales(8);
  for (const auto& [group, code, exponent] : elements) {
    codes[8 * static_cast<std::size_t>(group)] = static_cast<std::uint8_t>(code);
    scales[group] = static_cast<std::uint8_t>(127 + exponent);
  }
  return from_bytes("mxfp4:block=16", {1, 128}, codes, scales);
}

void check_with_c(const QuantizedTensor& a, const QuantizedTensor& b, float c) {
  check_against_plain(a, b, {.c = TensorView(std::span(&c, 1), {1, 1})});
}

// One large product and one small make the Cauchy-Schwarz inequality nearly an equality.
TEST_CASE("an FP4 step whose sum is just too long for FP32 keeps its last bit") {
  for (int shift = 14; shift <= 26; ++shift) {
    for (int a_code = 2; a_code < 8; ++a_code) {
      for (int b_code = 2; b_code <= a_code; ++b_code) {
        CAPTURE(shift, a_code, b_code);
        const float large = std::ldexp(numeric::decode(numeric::kE2M1, a_code), shift) *
                            numeric::decode(numeric::kE2M1, b_code);
        const QuantizedTensor a = row_of({{0, a_code, shift / 2}, {1, kHalfCode, 0}});
        const QuantizedTensor b = row_of({{0, b_code, shift - shift / 2}, {1, kHalfCode, 0}});
        const float c = -large;
        for_each_kernel([&] {
          REQUIRE(gemm(a, b, {}, {.c = TensorView(std::span(&c, 1), {1, 1})}).values[0] == 0.25F);
        });
      }
    }
  }
}

TEST_CASE("FP4's alignment starts to cut a term where the plain model's does") {
  for (int shift = 26; shift <= 38; ++shift) {
    for (int code = 1; code < 8; ++code) {
      CAPTURE(shift, code);
      const int half = shift / 2;
      // A quarter is lost from the sum, or shows in it, only if it is subtracted.
      const QuantizedTensor a = row_of({{0, code, half}, {4, kHalfCode | kMinusCode, 0}});
      const QuantizedTensor b = row_of({{0, kOneCode, shift - half}, {4, kHalfCode, 0}});
      check_against_plain(a, b);
      check_with_c(a, b, 0);
      check_with_c(row_of({{0, kHalfCode | kMinusCode, 0}}), row_of({{0, kHalfCode, 0}}),
                   std::ldexp(numeric::decode(numeric::kE2M1, code), shift));
    }
  }
}

TEST_CASE("FP4's alignment starts to cut c where the plain model's does") {
  const QuantizedTensor one = row_of({{0, kOneCode, 0}});
  for (int shift = 30; shift <= 40; ++shift) {
    CAPTURE(shift);
    check_with_c(one, one, -std::ldexp(1.0F, -shift));
    check_with_c(one, one, -0x1p-15F - std::ldexp(1.0F, -shift));
  }
}

TEST_CASE("FP4 scales are right at the ends of the range that FP32 factors serve") {
  const std::array exponents = {-127, -76, -64, -51, -50, -49, 0, 40, 41, 57, 63, 64, 104, 127};
  for (const int a : exponents) {
    for (const int b : exponents) {
      CAPTURE(a, b);
      check_against_plain(row_of({{0, 7, a}, {1, kHalfCode, a}}),
                          row_of({{0, 7, b}, {1, kHalfCode, b}}));
      // In a group of zeros, such a scale changes nothing.
      check_against_plain(row_of({{0, 7, 0}, {1, 0, a}}), row_of({{0, 7, 0}, {1, 0, b}}));
    }
  }
}

TEST_CASE("FP4 products of many panels and stretches equal the plain model") {
  // Rows grow ever more uneven, so that steps take FP32, then doubles, and then the alignment.
  const auto uneven_rows = [](const Shape& shape, std::uint64_t seed) {
    std::vector<float> values = normal_values(shape[0] * shape[1], seed);
    for (std::int64_t at = 0; at < std::ssize(values); at += 77) {
      values[at] = std::ldexp(values[at], static_cast<int>(at * 20 / std::ssize(values)));
    }
    return values;
  };
  for (const auto& [a_scheme, b_scheme] : {std::pair{"nvfp4", "nvfp4:block=16x16"},
                                           {"nvfp4:block=5x48", "nvfp4"},
                                           {"mxfp4", "mxfp4:block=32x32"}}) {
    for (const auto& [m, n, k] : {std::array{101, 35, 112}, {37, 50, 1101}}) {
      CAPTURE(a_scheme, m, n, k);
      check_against_plain(quantize(TensorView(uneven_rows({m, k}, 1), {m, k}), a_scheme),
                          quantize(TensorView(uneven_rows({n, k}, 2), {n, k}), b_scheme));
    }
  }
}

TEST_CASE("hostile FP4 operands are right with and without VNNI") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const char* scheme = seed % 2 == 0 ? "nvfp4" : "mxfp4";
    const HostileProduct product = draw_hostile(random, scheme, scheme, 40, 600);
    check_against_plain(product.a.tensor, product.b.tensor, product.epilogue());
  }
}

}  // namespace
}  // namespace fp4lab::test
