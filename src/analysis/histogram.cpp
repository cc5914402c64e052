#include "analysis/histogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fp4lab::detail {
namespace {

// A bin is a double's exponent and its first seven mantissa bits.
constexpr int kDroppedBits = 45;
constexpr std::int64_t kFirstBin = std::bit_cast<std::int64_t>(0x1p-32) >> kDroppedBits;

}  // namespace

void Histogram::add(double figure) {
  const std::int64_t bin = (std::bit_cast<std::int64_t>(figure) >> kDroppedBits) - kFirstBin;
  ++bins_[std::clamp<std::int64_t>(bin, 0, kBins - 1)];
  ++count_;
  sum_.add(figure);
  min_ = std::min(min_, figure);
  max_ = std::max(max_, figure);
}

Histogram& Histogram::operator+=(const Histogram& other) {
  for (std::int64_t bin = 0; bin < kBins; ++bin) bins_[bin] += other.bins_[bin];
  count_ += other.count_;
  sum_ += other.sum_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
  return *this;
}

double Histogram::quantile(double share) const {
  auto rank = static_cast<std::int64_t>(std::ceil(share * static_cast<double>(count_)));
  std::int64_t bin = 0;
  for (; bins_[bin] < rank; ++bin) rank -= bins_[bin];
  const std::int64_t middle = (2 * (bin + kFirstBin) + 1) << (kDroppedBits - 1);
  return bin == 0 ? min_ : std::clamp(std::bit_cast<double>(middle), min_, max_);
}

Distribution Histogram::distribution() const {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (count_ == 0) return {kNan, kNan, kNan, kNan, kNan, kNan, kNan};
  return {.mean = sum_.value() / static_cast<double>(count_),
          .min = min_,
          .p25 = quantile(0.25),
          .median = quantile(0.5),
          .p75 = quantile(0.75),
          .p99 = quantile(0.99),
          .max = max_};
}

}  // namespace fp4lab::detail
