#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "analysis/exact_sum.hpp"
#include "fp4lab/analyze.hpp"

namespace fp4lab::detail {

/// Summarises any number of non-negative figures in fixed memory, whatever their order.
class Histogram {
 public:
  void add(double figure);
  Histogram& operator+=(const Histogram& other);
  [[nodiscard]] Distribution distribution() const;

 private:
  [[nodiscard]] double quantile(double share) const;

  // 128 bins to a binade, from 2^-32 to 2^32; the first and the last take the rest.
  static constexpr std::int64_t kBins = 64 * 128;
  std::vector<std::int64_t> bins_ = std::vector<std::int64_t>(kBins);
  std::int64_t count_ = 0;
  ExactSum sum_;
  double min_ = std::numeric_limits<double>::infinity();
  double max_ = 0;
};

}  // namespace fp4lab::detail
