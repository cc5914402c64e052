// The kernels of single products against the plain model, on both sides of each of their bounds.
#include <algorithm>
#include <cmath>
#include <random>
#include <string>

#include "cpu/gemm/kernel.hpp"
#include "fp4lab/quantize.hpp"
#include "gemm/hostile.hpp"
#include "gemm/routes.hpp"
#include "scheme/spec.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"
#include "support/thinning.hpp"

namespace fp4lab::test {
namespace {

QuantizedTensor matrix_of(const std::vector<float>& values, std::int64_t cols, const char* scheme) {
  return quantize(TensorView(values, {std::ssize(values) / cols, cols}), scheme);
}

/// Gaussian values, of which one in `rarity` is smaller by up to 2^-`places`.
std::vector<float> with_fine_values(std::int64_t count, int seed, int rarity, int places) {
  std::vector<float> values = normal_values(count, seed);
  std::mt19937 random(seed);
  for (float& value : values) {
    if (random() % rarity == 0) value = std::ldexp(value, -static_cast<int>(random() % places));
  }
  return values;
}

// The shortcut holds only where few terms are cut, which hostile operands seldom allow.
void check_fine_values(int first_seed, int seeds) {
  constexpr std::array kSchemes = {"fp8:scale=none", "fp8-e5m2:scale=none", "mxfp8",
                                   "mxfp8-e5m2",     "mxfp6-e2m3",          "mxfp4"};
  for (int seed = first_seed; seed < first_seed + seeds; ++seed) {
    if (is_thinned_out()) continue;
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    const std::int64_t m = 1 + below(20);
    const std::int64_t n = 1 + below(40);
    const std::int64_t k = 1 + below(300);
    const char* a_scheme = kSchemes[below(4)];
    const char* b_scheme = kSchemes[below(6)];
    CAPTURE(seed, a_scheme, b_scheme);
    std::vector<float> a = with_fine_values(m * k, 3 * seed, 4 << below(6), 1 + below(20));
    const std::vector<float> b =
        with_fine_values(n * k, 3 * seed + 1, 4 << below(6), 1 + below(20));
    std::vector<float> c = normal_values(m * n, 3 * seed + 2);
    // Some operands lie near the least binade that the shortcut takes.
    const int shift = below(4) == 0 ? -40 - below(90) : below(7);
    const int c_shift = shift + below(20) - 4;
    const bool has_c = below(3) > 0;
    for (float& value : a) value = std::ldexp(value, shift);
    for (float& value : c) value = has_c ? std::ldexp(value, c_shift) : 0;
    check_against_plain(matrix_of(a, k, a_scheme), matrix_of(b, k, b_scheme),
                        {.c = TensorView(c, {m, n})});
  }
}

TEST_CASE("the FP8 shortcut is exact where a few terms or c are cut") {
  check_fine_values(0, 300);
}

TEST_CASE("the FP8 shortcut is exact on many more", "[.long]") {
  check_fine_values(1000, 10000);
}

TEST_CASE("the FP8 shortcut takes nearly every step of Gaussian operands") {
  constexpr std::int64_t kRows = 64;
  constexpr std::int64_t kDepth = 512;
  for (const char* scheme : {"fp8", "mxfp8", "fp8-e5m2"}) {
    CAPTURE(scheme);
    const QuantizedTensor a = matrix_of(normal_values(kRows * kDepth, 1), kDepth, scheme);
    const QuantizedTensor b = matrix_of(normal_values(kRows * kDepth, 2), kDepth, scheme);
    for_each_kernel([&] {
      detail::narrow_steps_in_full() = 0;
      CHECK(plain_share(a, b, {}) == 0);
      CHECK(detail::narrow_steps_in_full() < kRows * kRows * kDepth / 32 / 20);
    });
  }
}

TEST_CASE("an FP8 step finds the true E where the rows' largest elements do not meet") {
  // E is 0, so the unit is 2^-25 and keeps the second product. The binades alone would cut it.
  std::vector<float> a(32);
  std::vector<float> b(32);
  a[0] = b[1] = 256;
  a[2] = b[2] = 1;
  a[3] = b[3] = 0x1p-9F;
  for_each_kernel([&] {
    detail::narrow_steps_in_full() = 0;
    const Product d = gemm(matrix_of(a, 32, "fp8:scale=none"), matrix_of(b, 32, "fp8:scale=none"),
                           {}, {}, {.threads = 1});
    CHECK(d.values[0] == 1 + 0x1p-18F);
    CHECK(detail::narrow_steps_in_full() > 0);
  });
}

TEST_CASE("an FP8 step without live terms keeps a c that is far below the rows' binades") {
  const QuantizedTensor a = matrix_of({0x1p56F, 0}, 2, "mxfp8");
  const QuantizedTensor b = matrix_of({0, 0x1p56F}, 2, "mxfp8");
  for (const float c : {0x1.fffffep100F, -0x1.fffffep0F, 0x1.fffffep-99F, 0x1p-149F}) {
    for_each_kernel([&] {
      CHECK(gemm(a, b, {}, {.c = TensorView(std::span(&c, 1), {1, 1})}).values[0] == c);
    });
  }
}

TEST_CASE("a step of equal products may exceed 32 bits") {
  for (const auto& [scheme, steps] :
       {std::pair{"fp8:scale=none", 8}, {"fp8-e5m2:scale=none", 4}, {"bf16", 128}, {"fp16", 128}}) {
    // The significands run down from the largest, across the bounds on a row's length and sum.
    for (int down = 1; down <= std::min(steps, 10); ++down) {
      const float value = 2 - static_cast<float>(down) / static_cast<float>(steps);
      const QuantizedTensor a = matrix_of(std::vector(64, value), 64, scheme);
      for (const float sign : {1.0F, -1.0F}) {
        const float largest = sign * (2 - 1 / static_cast<float>(steps));
        const float c = sign * 0x1.fffffep0F;
        for (const Accumulation model : {Accumulation::blackwell, Accumulation::hopper}) {
          CAPTURE(scheme, value, sign, accumulation_name(model));
          check_against_plain(a, matrix_of(std::vector(64, largest), 64, scheme),
                              {.c = TensorView(std::span(&c, 1), {1, 1})}, model);
        }
      }
    }
  }
}

TEST_CASE("FP8's 32-bit sums hold the longest rows of a binade") {
  // The row's length runs from 7.78 to 8.49.
  const float c = 0x1.fffffep0F;
  for (int larger = 0; larger <= 32; ++larger) {
    CAPTURE(larger);
    std::vector<float> row(32, 1.375F);
    std::fill_n(row.begin(), larger, 1.5F);
    const QuantizedTensor a = matrix_of(row, 32, "fp8:scale=none");
    check_against_plain(a, a, {.c = TensorView(std::span(&c, 1), {1, 1})});
  }
}

TEST_CASE("an FP8 step that aligns every term may exceed 32 bits") {
  // One large c leaves no term of its patch to the dot products.
  constexpr std::int64_t kRows = 32;
  const QuantizedTensor a = matrix_of(std::vector(kRows * 32, 1.875F), 32, "fp8:scale=none");
  std::vector<float> c(kRows * kRows, 0x1.fffffep0F);
  c[0] = 0x1p40F;
  check_against_plain(a, a, {.c = TensorView(c, {kRows, kRows})});
}

TEST_CASE("subnormal FP8 elements align by their format's lowest binade") {
  // E is -12, so the unit is 2^-37, and c loses its last five bits.
  const QuantizedTensor a = matrix_of({0x1p-9F}, 1, "fp8:scale=none");
  const float c = 0x1.fffffep-19F;
  for_each_kernel([&] {
    CHECK(gemm(a, a, {}, {.c = TensorView(std::span(&c, 1), {1, 1})}).values[0] ==
          0x1p-18F + 0x1.ffffcp-19F);
  });
}

TEST_CASE("products are right from below FP32's range to above the floor of E") {
  // A few terms only, so that the FP8 shortcut is tried. Those below 2^-149 count by their sum.
  const std::vector<float> values = {1.875F, 1.125F, -1.25F, 1.75F, 0x1.2p-7F};
  const auto scaled = [&](int exponent, const char* scheme) {
    std::vector<float> row = values;
    for (float& value : row) value = std::ldexp(value, exponent);
    return matrix_of(row, std::ssize(row), scheme);
  };
  for (const char* scheme : {"mxfp8", "bf16"}) {
    for (int exponent = -156; exponent <= -86; ++exponent) {
      for (const int in_b : {exponent / 2, -30}) {
        for (const float c : {0.0F, -0x1p-149F, std::ldexp(-0x1.fffffep0F, exponent)}) {
          CAPTURE(scheme, exponent, in_b, c);
          const QuantizedTensor a = scaled(exponent - in_b, scheme);
          const Epilogue epilogue = {.c = TensorView(std::span(&c, 1), {1, 1})};
          check_against_plain(a, scaled(in_b, scheme), epilogue);
          if (can_multiply(Accumulation::mi300x, scheme, scheme)) {
            check_against_plain(a, scaled(in_b, scheme), epilogue, Accumulation::mi300x);
          }
        }
      }
    }
  }
}

TEST_CASE("sums are right up to FP32's overflow, in the first stretch of K or a later one") {
  for (const char* scheme : {"mxfp8", "bf16"}) {
    for (const std::int64_t depth : {32, 256, 1024}) {
      for (const int exponent : {55, 56, 57, 59, 60, 62}) {
        const QuantizedTensor a =
            matrix_of(std::vector(depth, std::ldexp(1.75F, exponent)), depth, scheme);
        for (const float c : {0.0F, 0x1.fffffep119F, -0x1p120F, 0x1.fffp127F}) {
          CAPTURE(scheme, depth, exponent, c);
          check_against_plain(a, a, {.c = TensorView(std::span(&c, 1), {1, 1})});
        }
      }
    }
  }
}

/// A row of the hardware table for these operands. Returns the work left to the plain model.
detail::Index check_row(std::int64_t depth, numeric::Adder adder, const QuantizedTensor& a,
                        const QuantizedTensor& b, const Epilogue& epilogue = {}) {
  const std::array<numeric::TensorCore, 1> table = {
      {{numeric::model_set({"blackwell"}),
        {{a.scheme.spec().element, b.scheme.spec().element}, numeric::kE8M0, 32},
        {numeric::Datapath::products, depth, adder}}}};
  detail::Index left_to_plain = 0;
  for_each_kernel([&] {
    const BothRoutes d = gemm_with_table(table, a, b, {Accumulation::blackwell}, epilogue);
    REQUIRE_THAT(difference(d.fast.values, d.plain.values), is_none());
    left_to_plain = d.left_to_plain;
  });
  return left_to_plain;
}

TEST_CASE("elements that their scale makes subnormal count in full toward 32 bits") {
  // Each is 1.875 * 2^-5 times 2^-127, and the step's 48 products come to 169 * 2^24 units.
  const std::vector<std::uint8_t> codes(48, 0x17);
  const std::vector<std::uint8_t> least(2, 0);
  const std::vector<std::uint8_t> large(2, 127 + 55);
  CHECK(check_row(48, {24, -133, 23}, from_bytes("mxfp8", {1, 48}, codes, least),
                  from_bytes("mxfp8", {1, 48}, codes, large)) == 0);
}

// Probing can find any such adder, and a file may hold anything above an element's bits.
void check_odd_rows(int first_seed, int seeds) {
  constexpr std::array kElements = {"e1m2", "e3m0", "e2m2", "e2m3", "e3m2", "e1m6",
                                    "e2m5", "e3m4", "e4m3", "e5m2", "e6m1", "e7m0"};
  int by_kernels = 0;
  int products = 0;
  for (int seed = first_seed; seed < first_seed + seeds; ++seed) {
    if (is_thinned_out()) continue;
    std::mt19937_64 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    const auto draw_scheme = [&] {
      const std::string element = kElements[below(kElements.size())];
      return (below(2) == 0 ? "mxfp8:element=" : "fp8:scale=none,element=") + element;
    };
    const std::string a_scheme = draw_scheme();
    const std::string b_scheme = draw_scheme();
    const bool is_blackwell = below(3) == 0;
    const int depth = is_blackwell ? 32 : 16 * (1 + below(15));
    const numeric::Adder adder = {is_blackwell ? 25 : 25 - below(2) * below(25),
                                  is_blackwell ? -133 : -100 - below(60),
                                  is_blackwell ? 23 : 23 - below(2) * below(23)};
    CAPTURE(seed, a_scheme, b_scheme, depth, adder.fraction_bits, adder.result_bits);
    HostileProduct product = draw_hostile(random, a_scheme, b_scheme, 9, 500);
    const int bits = numeric::total_bits(product.a.tensor.scheme.spec().element);
    for (std::uint8_t& code : product.a.tensor.codes) {
      if (bits > 4) code = static_cast<std::uint8_t>(code | below(256) << bits);
    }
    const detail::Index left =
        check_row(depth, adder, product.a.tensor, product.b.tensor, product.epilogue());
    by_kernels += left < product.m * product.n * product.k / 2 ? 1 : 0;
    ++products;
  }
  CHECK(by_kernels > products / 4);
}

TEST_CASE("the kernels follow any elements, step and kept bits that they accept") {
  check_odd_rows(0, 150);
}

TEST_CASE("the kernels follow many more such adders", "[.long]") {
  check_odd_rows(1000, 5000);
}

TEST_CASE("16-bit terms of either sign are cut toward zero, whole or not") {
  // Each row of a repeats one element, which moves across the unit that c = 1 sets.
  for (const char* scheme : {"bf16", "fp16"}) {
    std::vector<float> a;
    for (int place = 0; place <= 24; ++place) {
      for (const float value : {1.0F, -1.0F, 0x1.ffcp0F, -0x1.ffcp0F, -0x1.004p0F, -0.0F}) {
        a.insert(a.end(), 4, std::ldexp(value, -place));
      }
    }
    std::vector<float> b;
    for (const float value : {0x1p-10F, -0x1.ffcp-10F, 0x1.004p-10F, 0.0F})
      b.insert(b.end(), 4, value);
    for (const float start : {1.0F, -1.0F}) {
      CAPTURE(scheme, start);
      const std::vector<float> c(a.size(), start);
      check_against_plain(matrix_of(a, 4, scheme), matrix_of(b, 4, scheme),
                          {.c = TensorView(c, {std::ssize(a) / 4, 4})});
    }
  }
}

TEST_CASE("only the rows and columns of huge or broken factors go to the plain model") {
  constexpr std::int64_t kRows = 40;
  for (const char* scheme : {"bf16", "mxfp8"}) {
    const std::vector<float> b = normal_values(kRows * 64, 2);
    for (const auto& [value, rows] :
         {std::pair{0x1.cp56F, 0}, {0x1p57F, 1}, {INFINITY, 1}, {NAN, 1}, {0x1p-130F, 0}}) {
      CAPTURE(scheme, value);
      std::vector<float> a = normal_values(kRows * 64, 1);
      a[17 * 64 + 5] = value;
      const QuantizedTensor odd = matrix_of(a, 64, scheme);
      const QuantizedTensor usual = matrix_of(b, 64, scheme);
      check_against_plain(odd, usual);
      check_against_plain(usual, odd);
      CHECK(plain_share(odd, usual, {}) == rows / double{kRows});
      CHECK(plain_share(usual, odd, {}) == rows / double{kRows});
    }
  }
}

}  // namespace
}  // namespace fp4lab::test
