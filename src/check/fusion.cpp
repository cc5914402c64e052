#include "check/fusion.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "fp4lab/error.hpp"
#include "gemm/output.hpp"
#include "gemm/problem.hpp"
#include "numeric/rounding.hpp"

namespace fp4lab::checking {

using detail::Index;

OwnedTensor::OwnedTensor(DType type, Shape sizes)
    : dtype(type == DType::f64 ? DType::f32 : type),
      shape(std::move(sizes)),
      bytes(detail::folded(shape).size() * dtype_bytes(dtype)) {}

void OwnedTensor::set(Index item, float value) {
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

float rounded_to(DType dtype, float value) {
  constexpr float kHalfOverflow = 65520;
  if (dtype == DType::bf16) return detail::as_bf16_output(value);
  if (dtype != DType::f16) return value;
  return std::abs(value) >= kHalfOverflow ? std::copysign(HUGE_VALF, value)
                                          : numeric::round_to(numeric::kFP16, value);
}

OwnedTensor silu_mul(const TensorView& input, bool interleaved, bool swapped,
                     const detail::Job& job) {
  if (input.cols() % 2 != 0) {
    throw InputError(fmt::format("silu-mul needs a gate and an up half, and a row of {} is odd",
                                 detail::shape_text(input.shape())));
  }
  Shape shape = input.shape();
  const Index half = shape.back() /= 2;
  OwnedTensor result(input.dtype(), shape);
  if (half == 0) return result;
  job.run(input.rows(), input.cols(), [&](detail::Items& rows) {
    std::vector<float> line(input.cols());
    for (Index row = rows.take(); row >= 0; row = rows.take()) {
      detail::read_addend(input, row, {0, input.cols()}, line.data());
      for (Index col = 0; col < half; ++col) {
        double gate = line[interleaved ? 2 * col : col];
        double up = line[interleaved ? 2 * col + 1 : half + col];
        if (swapped) std::swap(gate, up);
        result.set(row * half + col, static_cast<float>(gate / (1 + std::exp(-gate)) * up));
      }
    }
  });
  return result;
}

Uncertainty silu_mul_uncertainty(DType dtype) {
  // In a 16-bit type, kernels round both the activation and the product, or neither. In FP32, the
  // error of a fast exponential grows with its argument.
  if (dtype == DType::bf16 || dtype == DType::f16) return {2, dtype};
  return {32, DType::f32};
}

}  // namespace fp4lab::checking
