#pragma once

#include <span>

#include "tensor/plan.hpp"

namespace fp4lab::detail {

/// A part of a tensor, and the memory for its values.
struct Window {
  Rect rect;  // in the tensor's own rows and columns
  bool by_columns = false;
  std::span<float> values;  // without gaps
};

/// On the calling thread, in IEEE's default mode. `tensor` has linear scales, and the plan's sizes.
void dequantize_window(const Plan& plan, const QuantizedView& tensor, const Window& window);

}  // namespace fp4lab::detail
