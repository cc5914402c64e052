// The sources of error that take FP32 runs, and those that must not.
#include "analysis/layers/fp32_norm.hpp"

#include <algorithm>

#include "analysis/layers/parts.hpp"
#include "recipe/matrix.hpp"
#include "support/catch.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

using detail::Index;

constexpr Index kSide = 512;
constexpr Index kTerms = 32;
static_assert(kSide * kSide == detail::kLeastOutputsForFp32);
constexpr double kBeyondFp64 = 1e-11;

double squares_of(const Matrix& a, const Matrix& b) {
  long double squares = 0;
  for (const double output : times(a, b)) squares += output * output;
  return static_cast<double>(squares);
}

struct WideLayer {
  Matrix x = {kSide, kTerms, normal_values(kSide* kTerms, 1)};
  Matrix w = {kSide, kTerms, normal_values(kSide* kTerms, 2)};

  /// The squared error with only x quantized, as the figures of the last recipe give it.
  [[nodiscard]] double found(const std::vector<Recipe>& recipes = {"all=mxfp4"},
                             int threads = 1) const {
    const ProductError y =
        analyze_layer({x.view(), w.view()}, recipes, {}, {.threads = threads}).back().y;
    return y.sources.left * y.stats.squared_error;
  }

  /// How far that is from the product of x's error and w, in plain loops.
  [[nodiscard]] double relative_miss(const std::vector<Recipe>& recipes = {"all=mxfp4"}) const {
    Matrix error = x.rounded("mxfp4");
    for (std::size_t i = 0; i < x.values.size(); ++i) error.values[i] -= x.values[i];  // exactly
    return std::abs(found(recipes) / squares_of(error, w) - 1);
  }
};

TEST_CASE_METHOD(WideLayer, "a source takes FP32 runs only where they keep its digits") {
  SECTION("Gaussian operands take them, with or without an outlier") {
    const float outlier = GENERATE(1.0F, 100.0F);
    for (Index k = 0; k < kTerms; ++k) x.values[k] *= outlier;
    const double miss = relative_miss();
    CHECK(miss > kBeyondFp64);
    CHECK(miss < 3e-8);
    const double first = found();
    int threads = 1;
    for_each_target([&](const std::string& target) {
      CAPTURE(target);
      CHECK(found({"all=mxfp4"}, ++threads) == first);
    });
  }
  SECTION("not if the errors of the two operands cancel, whatever another recipe took") {
    // Half of the values are 0. MXFP4 rounds the others to 1.5, up in x and as far down in w.
    for (float& value : x.values) value = value > 0 ? 1.4F : 0;
    for (float& value : w.values) value = value > 0 ? 1.607F : 0;
    const Recipe only_x = "all=bf16,fprop.x=mxfp4";
    CHECK(relative_miss({only_x}) > kBeyondFp64);
    CHECK(relative_miss({only_x, "all=mxfp4"}) < kBeyondFp64);
    CHECK(found({"all=mxfp4", only_x}) == found({only_x}));
  }
  SECTION("nor if FP32 underflows") {
    for (Matrix* matrix : {&x, &w}) {
      for (float& value : matrix->values) value *= 0x1p-65F;
    }
    CHECK(relative_miss() < kBeyondFp64);
  }
  SECTION("nor if the terms cancel") {
    // Each row of x is constant but for two values that MXFP4 holds. The rest of each row of w adds
    // up to nearly nothing.
    for (Index row = 0; row < kSide; ++row) {
      std::fill_n(&x.values[row * kTerms], kTerms, 1.1F + static_cast<float>(row) / 8000);
      std::fill_n(&x.values[row * kTerms], 2, 4.0F);
    }
    for (Index i = 0; i < kSide * kTerms; i += 2) {
      if (i % kTerms > 0) w.values[i] = -w.values[i + 1] * (1 + 0x1p-10F);
    }
    CHECK(relative_miss() < kBeyondFp64);
  }
}

TEST_CASE("the doubt of a norm in FP32 covers its miss, wherever the weight lies") {
  constexpr Index kRows = 301;
  constexpr Index kCols = 19;
  constexpr Index kDepth = 300;
  Matrix a = {kRows, kDepth, normal_values(kRows * kDepth, 1)};
  Matrix b = {kCols, kDepth, normal_values(kCols * kDepth, 2)};
  bool will_do = false;
  SECTION("Gaussian") {
    will_do = true;
  }
  SECTION("all outputs are rounded alike") {
    std::ranges::fill(a.values, 0.3F);
    std::ranges::fill(b.values, 0.7F);
  }
  SECTION("only the last one is, but it holds the norm") {
    std::fill_n(a.values.rbegin(), kDepth, 0.3F * 16);
    std::fill_n(b.values.rbegin(), kDepth, 0.7F * 16);
  }
  SECTION("an output overflows") {
    a.values.front() = b.values.front() = 0x1p70F;
  }
  const double exact = squares_of(a, b);
  std::vector<double> outputs(kRows * kCols);
  const detail::Fp32Norm norm = detail::fp32_norm({a.view()}, {b.view()}, outputs, {.threads = 1});
  CHECK(std::abs(norm.squares - exact) <= norm.doubt + kBeyondFp64 * exact);
  CHECK(norm.is_close_enough(exact) == will_do);

  const detail::Fp32Norm flipped = detail::fp32_norm(
      {a.transpose().view(), true}, {b.transpose().view(), true}, outputs, {.threads = 3});
  CHECK(flipped.squares == norm.squares);
  CHECK(flipped.doubt == norm.doubt);
}

TEST_CASE("a source adds up in FP64 over the parts of a batch, some of which may have no error") {
  const SampleLayer rounded(16, kSide, kSide);
  SampleLayer exact = rounded;
  const Recipe recipe = "all=mxfp4,wgrad.x=bf16";
  exact.x = rounded.x.rounded("bf16");
  const std::vector<detail::LayerPart> batch = {
      {exact.tensors()}, {rounded.tensors()}, {rounded.tensors()}};
  const ProductError dw =
      *detail::analyze_parts({3, [&](std::size_t i) { return batch[i]; }}, {&recipe, 1}, {}, {})
           .front()
           .dw;
  const double once =
      squared_distance(times(rounded.dy.transpose(), exact.x.transpose()), rounded.true_dw());
  CHECK_THAT(dw.sources.right * dw.stats.squared_error, WithinRel(4 * once, kBeyondFp64));
}

}  // namespace
}  // namespace fp4lab::test
