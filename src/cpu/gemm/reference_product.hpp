// The unquantized product, which quantized ones are measured against.
#pragma once

#include <span>

#include "fp4lab/buffer.hpp"
#include "fp4lab/options.hpp"
#include "fp4lab/tensor.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail {

/// An operand of the reference product: a tensor's rows, or its columns if `transposed`.
struct ReferenceOperand {
  const TensorView& tensor;
  bool transposed = false;
};

/// a * transpose(b) in double precision, row-major. F64 values are first rounded to FP32, as the
/// quantizers round them. Each output adds its exact terms in the order of k, so its bits depend
/// neither on the threads nor on the instruction set.
/// Throws InputError if the operands differ in width.
[[nodiscard]] Buffer<double> reference_product(ReferenceOperand a, ReferenceOperand b,
                                               const Options& options = {});

[[nodiscard]] inline Buffer<double> reference_product(const TensorView& a, const TensorView& b,
                                                      const Options& options = {}) {
  return reference_product(ReferenceOperand{a}, ReferenceOperand{b}, options);
}

/// The rows and columns of that product. Throws as it does.
Extent reference_extent(ReferenceOperand a, ReferenceOperand b);

inline constexpr Index kFp32Run = 256;

struct ReferenceSums {
  std::span<double> values;
  bool continues = false;  // from what `values` holds, and not from zero
  /// Twice as fast: each kFp32Run terms are summed by fused multiply-adds in FP32, and only those
  /// sums in FP64.
  bool in_fp32_runs = false;
};

/// The same product into the caller's memory, which must have its size.
void reference_product_into(ReferenceOperand a, ReferenceOperand b, ReferenceSums sums,
                            const Options& options = {});

}  // namespace fp4lab::detail
