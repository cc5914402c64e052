// The passes over a product's outputs, and the sources of error that take FP32 runs.
#include <algorithm>
#include <limits>

#include "analysis/layers/parts.hpp"
#include "analysis/layers/product_sum.hpp"
#include "recipe/matrix.hpp"
#include "support/catch.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

using detail::Index;

constexpr float kInfinite = std::numeric_limits<float>::infinity();

TEST_CASE("the sums over outputs are those of a plain loop, with the same bits however they run") {
  const Index cols = GENERATE(1, 5, 2051, 30001);
  const Index size = 3 * cols;
  std::vector<float> values = normal_values(size, 1);
  const std::vector<float> exact = normal_values(size, 2);
  std::vector<double> reference(exact.begin(), exact.end());
  std::vector<float> weights = normal_values(size, 3);
  values[0] = std::nanf("");
  reference[size - 1] = kInfinite;
  weights[size / 3 + cols / 2] = cols > 1 ? kInfinite : 2;
  const std::vector<float> by_columns = transposed(weights, 3, cols);
  const TensorView strided(std::as_bytes(std::span(by_columns)), DType::f32, {3, cols}, {1, 3});

  detail::OutputSums expected;
  for (Index i = 1; i < size - 1; ++i) {
    const double error = values[i] - reference[i];
    expected += {{.values = 1,
                  .signal = reference[i] * reference[i],
                  .squared_error = error * error,
                  .error_sum = error,
                  .error_dot_signal = error * reference[i],
                  .max_error = std::abs(error)},
                 std::pow(error, 4),
                 std::isfinite(weights[i]) ? std::pow(weights[i] * error, 2) : 0};
  }

  std::optional<detail::OutputSums> first;
  int threads = 0;
  for_each_target([&](const std::string& target) {
    CAPTURE(cols, target);
    std::vector<double> error_sums(size, 1);
    const detail::OutputSums found =
        detail::output_sums(values, reference, {&strided, error_sums}, {.threads = ++threads});
    CHECK(error_sums[1] == 1 + (values[1] - reference[1]));
    CHECK(error_sums[size - 2] == 1 + (values[size - 2] - reference[size - 2]));
    if (!first) first = found;
    CHECK(found.stats == first->stats);
    CHECK(found.fourth_powers == first->fourth_powers);
    CHECK(found.weighted_squares == first->weighted_squares);
  });
  const auto near = [](double value) { return WithinRel(value, 1e-10); };
  CHECK(first->stats.values == size - 2);
  CHECK(first->stats.non_finite == 2);
  CHECK(first->stats.max_error == expected.stats.max_error);
  CHECK_THAT(first->stats.signal, near(expected.stats.signal));
  CHECK_THAT(first->stats.squared_error, near(expected.stats.squared_error));
  CHECK_THAT(first->stats.error_sum, near(expected.stats.error_sum));
  CHECK_THAT(first->stats.error_dot_signal, near(expected.stats.error_dot_signal));
  CHECK_THAT(first->fourth_powers, near(expected.fourth_powers));
  CHECK_THAT(first->weighted_squares, near(expected.weighted_squares));
}

TEST_CASE("the differences of operands leave out what is not finite, on every target alike") {
  constexpr Index kSize = 7 * 611;
  const std::vector<float> values = normal_values(kSize, 1);
  std::vector<float> others = normal_values(kSize, 2);
  std::vector<float> originals = normal_values(kSize, 3);
  others[0] = kInfinite;
  originals[kSize - 1] = std::nanf("");
  const auto inner = [](const std::vector<float>& all) {
    return std::span(all).subspan(1, kSize - 2);
  };
  std::optional<detail::Differences> first;
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    std::vector<float> differences = values;
    const detail::Differences found =
        detail::subtract_values(differences, others, {originals, {7, 611}}, {});
    CHECK(differences[9] == values[9] - others[9]);
    CHECK(differences.back() == values.back() - others.back());
    if (!first) first = found;
    CHECK(found.squares == first->squares);
    CHECK(found.original_squares == first->original_squares);
  });
  CHECK_THAT(first->squares, WithinRel(squared_distance(inner(values), inner(others)), 1e-12));
  CHECK_THAT(first->original_squares, WithinRel(dot(inner(originals), inner(originals)), 1e-12));
}

/// With just enough outputs of y for FP32 runs.
struct WideLayer {
  Matrix x = {800, 32, normal_values(800 * 32, 1)};
  Matrix w = {720, 32, normal_values(720 * 32, 2)};

  /// The squared error with only x quantized, as the layer's figures give it.
  [[nodiscard]] double found(int threads = 1) const {
    const Recipe recipe = "all=mxfp4";
    const ProductError y =
        analyze_layer({x.view(), w.view()}, {&recipe, 1}, {}, {.threads = threads}).front().y;
    return y.sources.left * y.stats.squared_error;
  }

  /// How far that is from the product of x's error and w, in plain loops.
  [[nodiscard]] double relative_miss() const {
    Matrix error = x.rounded("mxfp4");
    for (std::size_t i = 0; i < x.values.size(); ++i) error.values[i] -= x.values[i];  // exactly
    long double squares = 0;
    for (const double output : times(error, w)) squares += output * output;
    return std::abs(found() / static_cast<double>(squares) - 1);
  }
};

TEST_CASE_METHOD(WideLayer, "a source takes FP32 runs only where they keep its digits") {
  constexpr double kBeyondFp64 = 1e-12;
  SECTION("Gaussian operands take them") {
    const double miss = relative_miss();
    CHECK(miss > kBeyondFp64);
    CHECK(miss < 1e-8);
    const double first = found();
    int threads = 1;
    for_each_target([&](const std::string& target) {
      CAPTURE(target);
      CHECK(found(++threads) == first);
    });
  }
  SECTION("not if a few outputs hold the error") {
    for (Index k = 0; k < 32; ++k) x.values[k] *= 100;
    CHECK(relative_miss() < kBeyondFp64);
  }
  SECTION("nor near the ends of FP32's range") {
    const float factor = GENERATE(0x1p-65F, 0x1p60F);
    for (Matrix* matrix : {&x, &w}) {
      for (float& value : matrix->values) value *= factor;
    }
    CHECK(relative_miss() < kBeyondFp64);
  }
  SECTION("nor if the terms cancel") {
    // Each row of x is constant but for two values that MXFP4 holds. The rest of each row of w adds
    // up to nearly nothing.
    for (Index row = 0; row < 800; ++row) {
      std::fill_n(&x.values[row * 32], 32, 1.1F + static_cast<float>(row) / 8000);
      std::fill_n(&x.values[row * 32], 2, 4.0F);
    }
    for (Index i = 0; i < 720 * 32; i += 2) {
      if (i % 32 > 0) w.values[i] = -w.values[i + 1] * (1 + 0x1p-10F);
    }
    CHECK(relative_miss() < 1e-11);
  }
}

TEST_CASE("FP32 runs add up over the parts of a batch, some of which may have no error") {
  const SampleLayer rounded(16, 720, 800);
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
  CHECK_THAT(dw.sources.right * dw.stats.squared_error, WithinRel(4 * once, 1e-8));
}

}  // namespace
}  // namespace fp4lab::test
