// Fused multiply-adds in FP32. Each lane is one output, so the order is the plain model's.
#include "quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gemm/simd/fp32.cpp"
#include <hwy/foreach_target.h>

#include "gemm/simd/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3

// One vector spans a panel. The other kernels keep to eight lanes, but here width is all the cost.
constexpr Index kRows = kRowMultiple;
constexpr Index kCols = kColMultiple;

HWY_INLINE void advance(const float* a, const float* b, Index depth, float* out, Index pitch) {
  constexpr hn::FixedTag<float, kCols> d;
  hn::Vec<decltype(d)> sums[kRows];
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) sums[row] =
      hn::LoadU(d, out + row * pitch);
  for (Index k = 0; k < depth; ++k) {
    const auto panel = hn::LoadU(d, b + k * kColMultiple);
    FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
      sums[row] = hn::MulAdd(hn::Set(d, a[row * depth + k]), panel, sums[row]);
    }
  }
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row)
      hn::StoreU(sums[row], d, out + row * pitch);
}

#else

// With two vectors a row, this fills twelve of the sixteen registers.
constexpr Index kCols = 2 * kLanes;
constexpr Index kRows = 6;

HWY_INLINE void advance(const float* a, const float* b, Index depth, float* out, Index pitch) {
  Lane sums[kRows][2];
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
    sums[row][0] = load(out + row * pitch);
    sums[row][1] = load(out + row * pitch + kLanes);
  }
  for (Index k = 0; k < depth; ++k) {
    const Lane left = load(b + k * kColMultiple);
    const Lane right = load(b + k * kColMultiple + kLanes);
    FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
      const Lane factor = splat(a[row * depth + k]);
      sums[row][0] = fused_multiply_add(factor, left, sums[row][0]);
      sums[row][1] = fused_multiply_add(factor, right, sums[row][1]);
    }
  }
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
    store(sums[row][0], out + row * pitch);
    store(sums[row][1], out + row * pitch + kLanes);
  }
}

#endif

void add_fp32_products(const float* a, const float* b, const SumBlock& block) {
  for (Index col = 0; col < block.extent.cols; col += kCols) {
    const float* panel = b + round_down(col, kColMultiple) * block.depth + col % kColMultiple;
    for (Index row = 0; row < block.extent.rows; row += kRows) {
      advance(a + row * block.depth, panel, block.depth, sums_at(block, {row, col}), block.pitch);
    }
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fp4lab::detail::simd {

HWY_EXPORT(add_fp32_products);
void add_fp32_products(const float* a, const float* b, const SumBlock& block) {
  HWY_DYNAMIC_DISPATCH(add_fp32_products)(a, b, block);
}

}  // namespace fp4lab::detail::simd
#endif
