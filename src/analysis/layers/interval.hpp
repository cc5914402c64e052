// Student's interval for paired differences.
#pragma once

#include <span>

#include "fp4lab/analyze.hpp"

namespace fp4lab::detail {

struct Interval {
  double mean = kUndefined;
  double low = kUndefined;
  double high = kUndefined;
};

/// The mean of a[i] - b[i], with its 95% interval if there are two pairs or more. All is undefined
/// if a difference is not finite. Throws InputError if the sizes differ.
Interval paired_interval(std::span<const double> a, std::span<const double> b);

}  // namespace fp4lab::detail
