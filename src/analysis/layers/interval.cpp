#include "analysis/layers/interval.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "fp4lab/error.hpp"
#include "numeric/float_mode.hpp"

namespace fp4lab::detail {
namespace {

constexpr double kConfidence = 0.95;

/// P(|T| < sqrt(freedom) * tan(angle)), by the finite series 26.7.3 and 26.7.4 of Abramowitz and
/// Stegun's Handbook of Mathematical Functions.
double central_probability(double angle, std::int64_t freedom) {
  const double cosine = std::cos(angle);
  const bool odd = freedom % 2 == 1;
  double term = odd ? cosine : 1;
  double sum = 0;
  for (std::int64_t power = odd ? 1 : 0; power <= freedom - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  return odd ? (angle + std::sin(angle) * sum) * 2 / std::numbers::pi : std::sin(angle) * sum;
}

double critical_t(std::int64_t freedom) {
  constexpr int kHalvings = 50;
  double low = 0;
  double high = std::numbers::pi / 2;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = (low + high) / 2;
    (central_probability(middle, freedom) < kConfidence ? low : high) = middle;
  }
  return std::sqrt(static_cast<double>(freedom)) * std::tan(low);
}

}  // namespace

Interval paired_interval(std::span<const double> a, std::span<const double> b) {
  if (a.size() != b.size()) {
    throw InputError(fmt::format("{} values cannot be paired with {}", a.size(), b.size()));
  }
  const numeric::DefaultFloatMode float_mode;
  if (a.empty()) return {};
  // Welford's update, in which equal differences leave exactly no variance.
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double difference = a[i] - b[i];
    if (!std::isfinite(difference)) return {};
    const double change = difference - mean;
    mean += change / ++count;
    squares += change * (difference - mean);
  }
  if (a.size() == 1) return {.mean = mean};
  const double reach = critical_t(std::ssize(a) - 1) * std::sqrt(squares / (count - 1) / count);
  return {mean, mean - reach, mean + reach};
}

}  // namespace fp4lab::detail
