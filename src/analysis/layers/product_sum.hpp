// Unquantized products, added up over the parts of a batch.
#pragma once

#include "analysis/layers/output_error.hpp"

namespace fp4lab::detail {

/// Gives the buffer this size and undefined values. It never holds two blocks of memory at once.
template <class T>
std::span<T> refit(Buffer<T>& buffer, std::size_t size) {
  if (size > buffer.capacity()) buffer = Buffer<T>();
  buffer.resize(size);
  return buffer;
}

/// Throws InputError unless a part's product has as many outputs as the first part's.
void require_same_outputs(std::size_t outputs, std::size_t of_first_part);

class ProductSum {
 public:
  /// The first product that is added replaces what `sums` holds.
  explicit ProductSum(Buffer<double>& sums, bool in_fp32_runs = false)
      : sums_(sums), in_fp32_runs_(in_fp32_runs) {}

  void add(ReferenceOperand a, ReferenceOperand b, const Options& options);

 private:
  Buffer<double>& sums_;
  bool in_fp32_runs_;
  bool has_begun_ = false;
};

// When the norm of a product may come from FP32 runs.

/// Whether these errors lie well within FP32's range, and so many of them share their norm that
/// independent roundings move it by no more than about 1e-9.
bool suits_fp32_runs(const OutputSums& errors);

/// Whether the norm of `found` is proved to within 2^-7, however the roundings fall. It fails where
/// the terms cancel. `operand_squares` is the product of the two operands' squared norms.
bool is_proved_in_fp32_runs(const OutputSums& found, double operand_squares);

}  // namespace fp4lab::detail
