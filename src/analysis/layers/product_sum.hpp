// Unquantized products, added up over the parts of a batch.
#pragma once

#include "cpu/gemm/reference_product.hpp"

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
  explicit ProductSum(Buffer<double>& sums) : sums_(sums) {}

  void add(ReferenceOperand a, ReferenceOperand b, const Options& options);

 private:
  Buffer<double>& sums_;
  bool has_begun_ = false;
};

}  // namespace fp4lab::detail
