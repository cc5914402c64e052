#include "study/synthetic.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/catch.hpp"
#include "tensor/access.hpp"

namespace fp4lab::test {
namespace {

using study::Law;

std::vector<float> draw(const study::Synthetic& synthetic, int threads = 1) {
  const study::DrawnTensor tensor(synthetic, 0, {threads});
  const TensorView view = tensor.view();
  std::vector<float> values;
  for (std::int64_t i = 0; i < view.size(); ++i) {
    values.push_back(detail::read_value(view, i / view.cols(), i % view.cols()));
  }
  return values;
}

/// With variance 1. Student's t has three degrees of freedom.
double share_below(Law law, double x) {
  using std::numbers::sqrt2;
  if (law == Law::normal) return std::erfc(-x / sqrt2) / 2;
  if (law == Law::laplace) return 0.5 + std::copysign(1 - std::exp(-sqrt2 * std::abs(x)), x) / 2;
  return 0.5 + (x / (1 + x * x) + std::atan(x)) / std::numbers::pi;
}

TEST_CASE("synthetic values follow their law, by the test of Kolmogorov and Smirnov") {
  const Law law = GENERATE(Law::normal, Law::laplace, Law::student_t);
  std::vector<float> values = draw({.law = law, .shape = {256, 256}, .deviation = 4});
  std::ranges::sort(values);
  double distance = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double found = static_cast<double>(i) / 65536;
    distance = std::max(distance, std::abs(share_below(law, values[i] / 4) - found));
  }
  CHECK(distance * 256 < 1.95);  // which one sample in a thousand exceeds
}

TEST_CASE("outlier channels are whole columns of a normal tensor, multiplied") {
  const std::vector<float> plain = draw({Law::normal, {8, 100}});
  const std::vector<float> found = draw(
      {.law = Law::outlier_channels, .shape = {8, 100}, .outlier_share = 0.05, .outlier_gain = 32});
  int outliers = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const bool is_outlier = found[i % 100] != plain[i % 100];
    outliers += is_outlier ? 1 : 0;
    REQUIRE(found[i] == plain[i] * (is_outlier ? 32.0F : 1.0F));
  }
  CHECK(outliers == 8 * 5);
}

TEST_CASE("synthetic values depend on the seed, and not on the threads") {
  const study::Synthetic synthetic = {Law::student_t, {300, 301}, DType::bf16, 7};
  CHECK(draw(synthetic, 3) == draw(synthetic));
  CHECK(draw({Law::student_t, {300, 301}, DType::bf16, 8}) != draw(synthetic));
}

}  // namespace
}  // namespace fp4lab::test
