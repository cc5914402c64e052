// The input of a fused kernel's quantizer, which no dump holds.
#pragma once

#include "fp4lab/buffer.hpp"
#include "fp4lab/check.hpp"
#include "quantize/job.hpp"

namespace fp4lab::checking {

struct OwnedTensor {
  DType dtype = DType::f32;
  Shape shape{};
  Buffer<std::byte> bytes{};

  OwnedTensor(DType type, Shape sizes);
  /// Rounds to the tensor's type, which must not be F64.
  void set(detail::Index item, float value);
  [[nodiscard]] TensorView view() const { return {bytes, dtype, shape}; }
};

/// To nearest even, overflowing to infinity. F64 counts as F32.
float rounded_to(DType dtype, float value);

/// silu(gate) * up, rounded once to the input's type. Throws InputError for an odd row.
OwnedTensor silu_mul(const TensorView& input, bool interleaved, bool swapped,
                     const detail::Job& job);

/// How far a correct kernel's result can be from that of `silu_mul`.
Uncertainty silu_mul_uncertainty(DType dtype);

}  // namespace fp4lab::checking
