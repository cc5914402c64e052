// The kernel of the unquantized product.
#pragma once

#include "cpu/gemm/reference_product.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail::simd {

/// Tiles whose sides are multiples of this leave no lane idle on any target.
inline constexpr Extent kReferenceMultiple = {24, 48};

struct ReferenceTile {
  ReferenceOperand a;
  ReferenceOperand b;
  Rect rect;
  Index depth;  // not 0
  ReferenceSums sums;
  Index pitch;
};

/// `scratch` is one thread's working memory, which grows as needed.
extern void (&multiply_reference_tile)(const ReferenceTile& tile, Buffer<std::byte>& scratch);

}  // namespace fp4lab::detail::simd
