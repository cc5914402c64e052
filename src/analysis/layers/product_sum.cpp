#include "analysis/layers/product_sum.hpp"

#include "fp4lab/error.hpp"

namespace fp4lab::detail {

void require_same_outputs(std::size_t outputs, std::size_t of_first_part) {
  if (outputs != of_first_part) throw InputError("its parts have weights of different shapes");
}

void ProductSum::add(ReferenceOperand a, ReferenceOperand b, const Options& options) {
  const auto outputs = static_cast<std::size_t>(reference_extent(a, b).size());
  if (!has_begun_) refit(sums_, outputs);
  require_same_outputs(outputs, sums_.size());
  reference_product_into(a, b, {sums_, has_begun_, in_fp32_runs_}, options);
  has_begun_ = true;
}

bool suits_fp32_runs(const OutputSums& errors) {
  // A run's roundings move an output by about 3e-7, and a sum of n equal squares by twice that over
  // the root of n. For unequal ones, n is the square of their sum over the sum of their squares.
  constexpr double kLeastSharers = 1 << 17;
  const ErrorStats& stats = errors.stats;
  const double squares = stats.squared_error;
  return stats.non_finite == 0 && stats.max_error < 0x1p100 &&
         squares > 0x1p-160 * static_cast<double>(stats.values) &&
         squares * squares >= kLeastSharers * errors.fourth_powers;
}

bool is_proved_in_fp32_runs(const OutputSums& found, double operand_squares) {
  // Each term is rounded once in its operand and at most kFp32Run times in its run. The range that
  // `suits_fp32_runs` demands keeps underflow, with the sums in FP64, below one rounding more.
  // By Cauchy and Schwarz, the terms' magnitudes have at most the product of the operands' norms.
  constexpr double kShareLost = (kFp32Run + 2) * 0x1p-24;
  return suits_fp32_runs(found) &&
         kShareLost * kShareLost * operand_squares <= 0x1p-14 * found.stats.squared_error;
}

}  // namespace fp4lab::detail
