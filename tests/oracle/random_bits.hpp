// Philox, and how its output is spent.
#pragma once

#include <array>
#include <cstdint>

#include "oracle/scheme.hpp"

namespace fp4lab::oracle {

/// Philox4x32-10 at the counter (position low, position high, stream low, stream high).
std::array<std::uint32_t, 4> philox(std::uint64_t key, std::uint64_t position,
                                    std::uint64_t stream);

/// Z for one element of a matrix whose stored rows have `cols` elements.
std::uint32_t rounding_bits(const Scheme& scheme, std::int64_t row, std::int64_t col,
                            std::int64_t cols);

/// Whether value i of a Hadamard run is negated.
bool is_negated(const Scheme& scheme, int i);

}  // namespace fp4lab::oracle
