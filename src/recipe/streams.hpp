// Random bits for the operands of a GEMM that belongs to no layer.
#pragma once

#include <cstdint>

#include "fp4lab/scheme.hpp"

namespace fp4lab::detail {

/// `scheme`, on the next stream if it would draw the same random bits as `other`.
Scheme independent_of(const Scheme& scheme, const Scheme& other);

/// A stochastic scheme with `group` * 2^32 added to its stream, and any other as it is.
Scheme scheme_of_group(const Scheme& scheme, std::uint64_t group);

}  // namespace fp4lab::detail
