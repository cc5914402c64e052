// The same work on tensors in the host's memory: there, through the kernels, and back.
#pragma once

#include "launch/launch.hpp"

namespace fp4lab::gpu {

/// A row-major copy, in the same type.
TensorView upload(const TensorView& tensor, Scratch& scratch);
QuantizedView upload(const QuantizedTensor& tensor, Scratch& scratch);

/// Room for every part that the scheme stores.
QuantizedView make_room(const Scheme& scheme, const Shape& shape, ScaleLayout layout,
                        Scratch& scratch);
QuantizedTensor download(Gpu& gpu, const QuantizedView& view, DType dtype);

QuantizedTensor quantize_from_host(Gpu& gpu, const TensorView& tensor, const Scheme& scheme,
                                   ScaleLayout layout = ScaleLayout::linear);
void dequantize_from_host(Gpu& gpu, const QuantizedTensor& tensor, std::span<float> values);
/// Row-major; BF16 output is widened.
Buffer<float> gemm_from_host(Gpu& gpu, const QuantizedTensor& a, const QuantizedTensor& b,
                             const GemmSettings& settings, const Epilogue& epilogue);

}  // namespace fp4lab::gpu
