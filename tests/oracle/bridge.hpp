// Between the library's types and the oracle's. Nothing here rounds.
#pragma once

#include <vector>

#include "fp4lab/quantized.hpp"
#include "fp4lab/scheme.hpp"
#include "fp4lab/tensor.hpp"

namespace fp4lab::test {

/// What `quantize` and `dequantize` must give. Scales are in the linear layout.
QuantizedTensor oracle_quantize(const TensorView& tensor, const Scheme& scheme);
std::vector<float> oracle_dequantize(const QuantizedTensor& tensor);

}  // namespace fp4lab::test
