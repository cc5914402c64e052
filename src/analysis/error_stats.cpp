#include <algorithm>
#include <limits>

#include "analysis/decibels.hpp"
#include "fp4lab/analyze.hpp"
#include "numeric/float_mode.hpp"

namespace fp4lab {
namespace {

template <class Above, class Below>
double ratio(Above above, Below below) {
  const numeric::DefaultFloatMode float_mode;
  if (below == 0) return std::numeric_limits<double>::quiet_NaN();
  return numeric::settled(static_cast<double>(numeric::settled(above)) /
                          static_cast<double>(below));
}

}  // namespace

ErrorStats& ErrorStats::operator+=(const ErrorStats& other) {
  const numeric::DefaultFloatMode float_mode;
  values += other.values;
  non_finite += other.non_finite;
  elements += other.elements;
  flushed += other.flushed;
  clipped += other.clipped;
  stored_bits += other.stored_bits;
  signal += other.signal;
  squared_error += other.squared_error;
  error_sum += other.error_sum;
  error_dot_signal += other.error_dot_signal;
  max_error = std::max(max_error, other.max_error);
  return *this;
}

double ErrorStats::bits_per_value() const {
  return ratio(stored_bits, values + non_finite);
}

double ErrorStats::mse() const {
  return ratio(squared_error, values);
}

double ErrorStats::sqnr_db() const {
  const numeric::DefaultFloatMode float_mode;
  if (squared_error == 0 && signal > 0) return std::numeric_limits<double>::infinity();
  return numeric::settled(detail::to_decibels(ratio(signal, squared_error)));
}

double ErrorStats::bias() const {
  return ratio(error_sum, values);
}

double ErrorStats::shrink() const {
  return ratio(error_dot_signal == 0 ? 0 : -error_dot_signal, signal);
}

double ErrorStats::flushed_share() const {
  return ratio(flushed, elements);
}

double ErrorStats::clipped_share() const {
  return ratio(clipped, elements);
}

}  // namespace fp4lab
