#pragma once

#include <span>

#include "fp4lab/buffer.hpp"
#include "fp4lab/options.hpp"
#include "fp4lab/quantized.hpp"
#include "fp4lab/scheme.hpp"
#include "fp4lab/tensor.hpp"

namespace fp4lab {

[[nodiscard]] QuantizedTensor quantize(const TensorView& tensor, const Scheme& scheme,
                                       const Options& options = {});

/// The same under `result.scheme`, reusing the memory of `result`.
void quantize_into(const TensorView& tensor, QuantizedTensor& result, const Options& options = {});

/// The same into the caller's memory, on any device and in any scale layout. On a GPU, the rows of
/// `tensor` must be evenly spaced, and values, codes and scales aligned to their size.
/// Throws InputError if the parts of `result` do not have the sizes that `storage_of` gives, or
/// lie among the values of `tensor`.
void quantize_into(const TensorView& tensor, const QuantizedView& result,
                   const Options& options = {});

/// Both at once, which a GPU does from the same reads of `tensor`. The scheme of `by_col` has
/// `axis=col`, and that of `by_row` does not.
void quantize_into(const TensorView& tensor, const QuantizedView& by_row,
                   const QuantizedView& by_col, const Options& options = {});

/// The maximum that the scheme's tensor scale would come from, after any Hadamard transform.
/// `amax` lies where `tensor` does, and has one value, or under `global=row` one for each row of
/// codes.
void find_amax_into(const TensorView& tensor, const Scheme& scheme, std::span<float> amax,
                    const Options& options = {});

/// Row-major FP32 values in the original shape, with transform, padding and transposition undone.
/// Throws InputError if the parts of `tensor` do not have the sizes that its shape needs.
[[nodiscard]] Buffer<float> dequantize(const QuantizedTensor& tensor, const Options& options = {});

/// The same into `values`, which must have exactly the size of the original tensor.
void dequantize_into(const QuantizedTensor& tensor, std::span<float> values,
                     const Options& options = {});

/// The same on any device. `values` lies where `tensor` does.
void dequantize_into(const QuantizedView& tensor, std::span<float> values,
                     const Options& options = {});

}  // namespace fp4lab
