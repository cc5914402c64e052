#pragma once

#include <cstdint>

#include "fp4lab/tensor.hpp"

namespace fp4lab::bench {

/// Large enough that no cache holds it.
inline constexpr std::int64_t kSide = 8192;
inline constexpr std::int64_t kValues = kSide * kSide;

/// One square matrix from N(0,1), drawn on first use. Both hold the same values.
const TensorView& gaussian_bf16();
const TensorView& gaussian_f32();

}  // namespace fp4lab::bench
