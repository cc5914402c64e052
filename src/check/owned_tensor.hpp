#pragma once

#include "fp4lab/buffer.hpp"
#include "fp4lab/tensor.hpp"
#include "tensor/index.hpp"

namespace fp4lab::checking {

/// Row-major values of a type that kernels take. F64 becomes F32.
struct OwnedTensor {
  DType dtype = DType::f32;
  Shape shape{};
  Buffer<std::byte> bytes{};

  OwnedTensor(DType type, Shape sizes);
  /// Rounds to the tensor's type.
  void set(detail::Index item, float value);
  [[nodiscard]] TensorView view() const { return {bytes, dtype, shape}; }
};

}  // namespace fp4lab::checking
