// The work of fp4lab/cuda.hpp, on a GPU that is already open.
#pragma once

#include "launch/describe.hpp"
#include "runtime/scratch.hpp"

namespace fp4lab::gpu {

/// Throws SchemeError, naming the key, if the kernels cannot quantize under the scheme.
void require_quantizer(const Scheme& scheme);

void quantize(Gpu& gpu, const TensorView& tensor, const QuantizedView& result);
void quantize(Gpu& gpu, const TensorView& tensor, const QuantizedView& by_row,
              const QuantizedView& by_col);
void dequantize(Gpu& gpu, const QuantizedView& tensor, std::span<float> values);

struct Operands {
  const QuantizedView& a;
  const QuantizedView& b;
};

void gemm(Gpu& gpu, const Operands& operands, std::span<std::byte> d, const GemmSettings& settings,
          const Epilogue& epilogue);

/// Why the GPU lacks the route; empty if it has it.
std::string route_obstacle(Gpu& gpu, GemmRoute route);

/// For a kernel whose blocks loop over the work.
inline Index grid_for(const Gpu& gpu, Index pieces) {
  return std::clamp<Index>(pieces, 1, gpu.info().busy_blocks);
}

}  // namespace fp4lab::gpu
