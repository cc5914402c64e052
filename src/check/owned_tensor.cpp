#include "check/owned_tensor.hpp"

#include <cmath>
#include <cstring>

#include "check/tolerance.hpp"
#include "numeric/rounding.hpp"

namespace fp4lab::checking {

OwnedTensor::OwnedTensor(DType type, Shape sizes)
    : dtype(type == DType::f64 ? DType::f32 : type),
      shape(std::move(sizes)),
      bytes(detail::folded(shape).size() * dtype_bytes(dtype)) {}

void OwnedTensor::set(detail::Index item, float value) {
  value = rounded_to(dtype, value);
  std::uint32_t bits = numeric::to_bits(value);
  if (dtype == DType::f32) {
    std::memcpy(&bytes[4 * item], &bits, 4);
    return;
  }
  bits = dtype == DType::bf16
             ? bits >> 16
             : numeric::encode(numeric::kFP16, value) + (std::isinf(value) ? 1 : 0);
  std::memcpy(&bytes[2 * item], &bits, 2);
}

}  // namespace fp4lab::checking
