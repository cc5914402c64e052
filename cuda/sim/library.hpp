#pragma once

#include "runtime/gpu.hpp"

namespace fp4lab::gpu::sim {

/// Stands in for cuBLASLt: it reads operands as the manual lays them out, and refuses what the
/// manual rules out. The manual leaves the order of adding open; here the sums are FP64.
void multiply_as_library(const LibraryProduct& product, int capability);

}  // namespace fp4lab::gpu::sim
