#pragma once

#include <cstdint>

#include "fp4lab/quantized.hpp"

namespace fp4lab::detail {

/// How many values each of the three forms of the tensor scale has.
struct TensorScaleSizes {
  std::int64_t tensor_scale = 0;
  std::int64_t amax = 0;
  std::int64_t global_scale = 0;
};

TensorScaleSizes tensor_scale_sizes(const Scheme& scheme, const Storage& storage);

}  // namespace fp4lab::detail
