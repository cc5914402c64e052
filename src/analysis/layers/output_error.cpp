#include "analysis/layers/output_error.hpp"

#include <algorithm>
#include <cmath>

#include "numeric/float_mode.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

// One thread in one order: this is a K-th of the work of the product itself.
template <class Value>
ErrorStats measure(std::span<const Value> values, std::span<const double> reference) {
  const numeric::DefaultFloatMode float_mode;
  ErrorStats stats;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double error = values[i] - reference[i];
    if (!std::isfinite(error)) {
      ++stats.non_finite;
      continue;
    }
    ++stats.values;
    stats.signal += reference[i] * reference[i];
    stats.squared_error += error * error;
    stats.error_sum += error;
    stats.error_dot_signal += error * reference[i];
    stats.max_error = std::max(stats.max_error, std::abs(error));
  }
  return stats;
}

/// Takes the tensor's values in order, and over again until the sums end.
void subtract_repeatedly(std::span<double> sums, const TensorView& tensor) {
  const numeric::DefaultFloatMode float_mode;
  for (Index i = 0; i < std::ssize(sums); ++i) {
    const Index item = i % tensor.size();
    sums[i] -= read_value(tensor, item / tensor.cols(), item % tensor.cols());
  }
}

}  // namespace

ErrorStats output_error(std::span<const float> values, std::span<const double> reference) {
  return measure(values, reference);
}

ErrorStats output_error(std::span<const double> values, std::span<const double> reference) {
  return measure(values, reference);
}

ErrorStats gemm_error(const Product& product, ReferenceOperand a, ReferenceOperand b,
                      const Epilogue& epilogue, const Options& options) {
  const Buffer<double> reference = reference_product(a, b, options);
  if (!epilogue.c && !epilogue.bias) return output_error(product.values, reference);
  std::vector<double> values(product.values.begin(), product.values.end());
  if (epilogue.c) subtract_repeatedly(values, *epilogue.c);
  if (epilogue.bias) subtract_repeatedly(values, *epilogue.bias);
  return output_error(values, reference);
}

}  // namespace fp4lab::detail
