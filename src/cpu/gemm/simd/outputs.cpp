// From finished sums to the product's memory.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/simd/outputs.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/simd/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Lane output_at(const Outputs& outputs, const float* sums, Index col) {
  Lane value = load(sums + col) * splat(outputs.factor);
  if (outputs.bias != nullptr) value = value + load(outputs.bias + col);
  const Condition is_number = hn::Eq(value, value);
  const Lane nan = floats(splat_bits(numeric::kTensorCoreNan));
  if (!outputs.rounds_to_bf16) return pick(is_number, value, nan);
  return pick(is_number, round_to_bf16(value), keep_bits(nan, 0xFFFF0000U));
}

HWY_INLINE void store_output(Lane value, Index bytes, void* to) {
  if (bytes == 4) return store_bytes(value, to);
  const hn::Rebind<std::int16_t, Floats> halves;
  store_bytes(hn::DemoteTo(halves, hn::ShiftRight<16>(bits(value))), to);
}

void store_outputs(const Outputs& given) {
  const Outputs outputs = given;
  const Index bytes = outputs.dtype == DType::f32 ? 4 : 2;
  const Index whole = round_down(outputs.extent.cols, kLanes);
  for (Index row = 0; row < outputs.extent.rows; ++row) {
    const float* sums = outputs.sums + row * outputs.pitch;
    std::byte* out = outputs.out + row * outputs.out_pitch * bytes;
    for (Index col = 0; col < whole; col += kLanes) {
      store_output(output_at(outputs, sums, col), bytes, out + col * bytes);
    }
    if (whole == outputs.extent.cols) continue;
    float last[kLanes];
    store_output(output_at(outputs, sums, whole), bytes, last);
    std::memcpy(out + whole * bytes, last, (outputs.extent.cols - whole) * bytes);
  }
}

void add_scaled_run(const float* run, float row_scale, const float* col_scales, Index count,
                    float* sums) {
  for (Index i = 0; i < count; i += kLanes) {
    const Lane scale = splat(row_scale) * load(col_scales + i);
    store(fused_multiply_add(scale, load(run + i), load(sums + i)), sums + i);
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(store_outputs)
FP4LAB_DISPATCH(add_scaled_run)
#endif
