#pragma once

#include <optional>

#include "fp4lab/quantized.hpp"
#include "numeric/scales.hpp"
#include "quantize/job.hpp"

namespace fp4lab::detail {

/// Quantizes under `result.scheme`. A `level` stands for the one from the tensor's maximum.
void quantize_tensor(const TensorView& tensor, const std::optional<numeric::Level>& level,
                     QuantizedTensor& result, const Job& job);

}  // namespace fp4lab::detail
