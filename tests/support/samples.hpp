// Seeded values that are the same with every standard library.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "fp4lab/tensor.hpp"

namespace fp4lab::test {

std::vector<float> normal_values(std::int64_t count, std::uint64_t seed);

/// Normal values whose size jumps by up to 2^12 every few values, so that neighbouring blocks,
/// rows and tiles all have different scales.
std::vector<float> uneven_values(std::int64_t count, std::uint64_t seed);

/// Rounded to nearest even; NaN and infinity stay what they are.
std::vector<std::uint16_t> to_bf16(std::span<const float> values);

std::vector<float> transposed(std::span<const float> values, std::int64_t rows, std::int64_t cols);

}  // namespace fp4lab::test
