#pragma once

#include <cstdint>
#include <functional>

#include "fp4lab/quantized.hpp"

namespace fp4lab::test {

using Quantizer = std::function<QuantizedTensor(const TensorView&, const Scheme&)>;

/// Holds a quantizer to the 34 cases recorded from other libraries; for [conformance] tests.
/// A slow one may take a seeded choice of each case's tensors.
void check_library_cases(const Quantizer& quantizer, std::size_t tensors_per_case = SIZE_MAX);

}  // namespace fp4lab::test
