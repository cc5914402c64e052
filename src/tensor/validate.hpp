#pragma once

#include "fp4lab/quantized.hpp"

namespace fp4lab::detail {

/// The tensor's storage. Throws InputError, with both sizes, if a part has another size.
Storage checked_storage(const QuantizedTensor& tensor);

struct PartSizes {
  std::size_t codes = 0;
  std::size_t scales = 0;
  std::size_t tensor_scale = 0;
  std::size_t amax = 0;
  std::size_t global_scale = 0;
};

/// Of a QuantizedTensor, or of a view of one in a GPU's memory.
template <class Tensor>
PartSizes part_sizes(const Tensor& tensor) {
  return {tensor.codes.size(), tensor.scales.size(), tensor.tensor_scale.size(), tensor.amax.size(),
          tensor.global_scale.size()};
}

Storage checked_storage(const Scheme& scheme, const Shape& shape, ScaleLayout layout,
                        const PartSizes& sizes);

/// Throws InputError unless the shape holds exactly `room` values.
void check_room(const Shape& shape, std::size_t room);

}  // namespace fp4lab::detail
