#include "ops/room.hpp"

#include "tensor/tensor_scale_sizes.hpp"

namespace fp4lab::detail {

QuantizedView Room::parts(const Scheme& scheme, const Shape& shape, ScaleLayout layout) {
  const Storage storage = storage_of(scheme, shape, layout);
  const TensorScaleSizes sizes = tensor_scale_sizes(scheme, storage);
  return {.scheme = scheme,
          .shape = shape,
          .codes = take<std::uint8_t>(storage.rows * storage.code_row_bytes),
          .scales = take<std::uint8_t>(storage.scale_bytes),
          .scale_layout = layout,
          .tensor_scale = take<float>(sizes.tensor_scale),
          .amax = take<float>(sizes.amax),
          .global_scale = take<float>(sizes.global_scale),
          .device = device_};
}

}  // namespace fp4lab::detail
