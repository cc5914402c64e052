// The passes over a product's outputs, and over its operands.
#include <limits>

#include "analysis/layers/output_error.hpp"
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

}  // namespace
}  // namespace fp4lab::test
