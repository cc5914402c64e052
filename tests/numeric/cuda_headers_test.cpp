// Every BF16 and FP16 value against the CUDA Toolkit's own host conversions.
#include <cstdint>
#include <vector>

#include "fp4lab/quantize.hpp"
#include "numeric/rounding.hpp"
#include "support/catch.hpp"
#include "support/targets.hpp"
#include "tensor/storage.hpp"

#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

namespace fp4lab::test {
namespace {

/// `convert` takes __half_raw or __nv_bfloat16_raw.
template <class Raw, class Convert>
void check_all_values(DType dtype, const char* element, const Convert& convert) {
  CAPTURE(dtype_name(dtype), element);
  const Scheme cast(std::string("fp16:element=") + element);
  std::vector<std::uint16_t> inputs(1 << 16);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = static_cast<std::uint16_t>(i);
  const TensorView all(as_bytes(std::span(inputs)), dtype, {1 << 16});
  const Storage storage = storage_of(cast, all.shape());
  for_each_target([&](const std::string& target) {
    const QuantizedTensor tuned = quantize(all, cast);
    std::vector<std::uint16_t> wrong;
    for (const std::uint16_t input : inputs) {
      Raw raw{};
      raw.x = input;
      const std::uint32_t expected = convert(raw);
      const float value = all.at(0, input);
      // A scheme, unlike a conversion, keeps an infinity from passing for a finite value.
      const bool tuned_agrees = !numeric::is_finite(value) ||
                                detail::read_code(tuned.codes, storage, 0, input) == expected;
      if (numeric::encode(cast.spec().element, value) != expected || !tuned_agrees)
        wrong.push_back(input);
    }
    CAPTURE(target);
    CAPTURE(wrong);
    CHECK(wrong.empty());
  });
}

TEST_CASE("Every BF16 value converts as in the CUDA Toolkit") {
  using Raw = __nv_bfloat16_raw;
  const DType type = DType::bf16;
  check_all_values<Raw>(type, "e2m1", [](Raw x) {
    return __nv_cvt_bfloat16raw_to_fp4(x, __NV_E2M1, cudaRoundNearest);
  });
  check_all_values<Raw>(type, "e2m3", [](Raw x) {
    return __nv_cvt_bfloat16raw_to_fp6(x, __NV_E2M3, cudaRoundNearest);
  });
  check_all_values<Raw>(type, "e3m2", [](Raw x) {
    return __nv_cvt_bfloat16raw_to_fp6(x, __NV_E3M2, cudaRoundNearest);
  });
  check_all_values<Raw>(type, "e4m3", [](Raw x) {
    return __nv_cvt_bfloat16raw_to_fp8(x, __NV_SATFINITE, __NV_E4M3);
  });
  check_all_values<Raw>(type, "e5m2", [](Raw x) {
    return __nv_cvt_bfloat16raw_to_fp8(x, __NV_SATFINITE, __NV_E5M2);
  });
}

TEST_CASE("Every FP16 value converts as in the CUDA Toolkit") {
  using Raw = __half_raw;
  const DType type = DType::f16;
  check_all_values<Raw>(
      type, "e2m1", [](Raw x) { return __nv_cvt_halfraw_to_fp4(x, __NV_E2M1, cudaRoundNearest); });
  check_all_values<Raw>(
      type, "e2m3", [](Raw x) { return __nv_cvt_halfraw_to_fp6(x, __NV_E2M3, cudaRoundNearest); });
  check_all_values<Raw>(
      type, "e3m2", [](Raw x) { return __nv_cvt_halfraw_to_fp6(x, __NV_E3M2, cudaRoundNearest); });
  check_all_values<Raw>(
      type, "e4m3", [](Raw x) { return __nv_cvt_halfraw_to_fp8(x, __NV_SATFINITE, __NV_E4M3); });
  check_all_values<Raw>(
      type, "e5m2", [](Raw x) { return __nv_cvt_halfraw_to_fp8(x, __NV_SATFINITE, __NV_E5M2); });
}

TEST_CASE("Every BF16 magnitude becomes the CUDA Toolkit's E8M0 code, rounded down and up") {
  using numeric::Rounding;
  std::vector<std::uint32_t> wrong;
  for (std::uint32_t input = 0; input < 0x8000; ++input) {
    const float value = numeric::from_bits(input << 16);
    if (numeric::encode(numeric::kE8M0, value, Rounding::toward_zero) !=
            __nv_cvt_float_to_e8m0(value, __NV_SATFINITE, cudaRoundZero) ||
        numeric::encode(numeric::kE8M0, value, Rounding::away_from_zero) !=
            __nv_cvt_float_to_e8m0(value, __NV_SATFINITE, cudaRoundPosInf)) {
      wrong.push_back(input);
    }
  }
  CAPTURE(wrong);
  CHECK(wrong.empty());
}

}  // namespace
}  // namespace fp4lab::test
