// The kernels of single products against the plain model, on both sides of each of their bounds.
#include <cmath>
#include <random>

#include "cpu/gemm/kernel.hpp"
#include "fp4lab/quantize.hpp"
#include "gemm/routes.hpp"
#include "support/catch.hpp"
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

TEST_CASE("an FP8 step is taken in full where the rows' largest elements do not meet") {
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
