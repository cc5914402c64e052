// Random data for the GPU's checks and benchmarks, the same on every machine.
#pragma once

#include "fp4lab/vectors.hpp"
#include "tensor/index.hpp"

namespace fp4lab::gpu {

/// Bell-shaped values. Their size changes from row to row and every 8 columns, by up to 2^`spread`,
/// so that a scale from the wrong place shows.
TestVector random_matrix(detail::Extent extent, DType dtype, int spread, std::uint64_t seed);

}  // namespace fp4lab::gpu
