// The outputs of a product against their double-precision reference. Each pass is shared among the
// threads, reports no progress, and gives the same bits however it runs.
#pragma once

#include <span>
#include <vector>

#include "cpu/gemm/reference_product.hpp"
#include "fp4lab/analyze.hpp"
#include "fp4lab/gemm.hpp"

namespace fp4lab::detail {

/// A pair with a value that is not finite is counted and left out.
struct OutputSums {
  ErrorStats stats{};
  double weighted_squares = 0;  // of each error times its weight, where that is finite

  OutputSums& operator+=(const OutputSums& other);
};

/// What else the same pass can do.
struct OutputExtras {
  const TensorView* weights = nullptr;  // one for each output
  std::span<double> error_sums{};       // each takes its output's error
  bool clears_error_sums = false;       // before that
};

OutputSums output_sums(std::span<const float> values, std::span<const double> reference,
                       const OutputExtras& extras, const Options& options);

inline constexpr Index kSummedRun = 2048;

/// The sum of squares of each kSummedRun values. It is infinite if one of them is not finite.
std::vector<double> squares_by_run(std::span<const double> values, const Options& options);

ErrorStats output_error(std::span<const float> values, std::span<const double> reference,
                        const Options& options);
ErrorStats output_error(std::span<const double> values, std::span<const double> reference,
                        const Options& options);

/// Against a * transpose(b), with c and bias taken off, so that they do not count as signal.
/// `product` must have come from these operands.
ErrorStats gemm_error(const Product& product, ReferenceOperand a, ReferenceOperand b,
                      const Epilogue& epilogue, const Options& options);

// The same passes over operands.

/// Over the places where both the difference and the original are finite.
struct Differences {
  double squares = 0;
  double original_squares = 0;

  Differences& operator+=(const Differences& other);
};

/// Takes `subtrahends` from the row-major `values`, or `original` if they are empty.
Differences subtract_values(std::span<float> values, std::span<const float> subtrahends,
                            const TensorView& original, const Options& options);

/// Of the finite values.
double squared_norm(const TensorView& tensor, const Options& options);

}  // namespace fp4lab::detail
