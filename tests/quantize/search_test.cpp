// The search for E2M1's scales with a block in each lane, against the scalar quantizer.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "cpu/quantize/panels.hpp"
#include "cpu/quantize/reference.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

constexpr std::int64_t kRowValues = 32;

/// Groups of 16 rows, each with another way to make scales tie, or nearly.
std::vector<float> tying_values(std::int64_t rows) {
  constexpr std::array kElements = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  std::vector<float> values = normal_values(rows * kRowValues, 5);
  std::mt19937 random(0);
  for (std::int64_t row = 0; row < rows; ++row) {
    const float size = std::ldexp(static_cast<float>(8 + random() % 8), -5);
    const std::int64_t kind = row / 16 % 8;
    for (float& value : std::span(values).subspan(row * kRowValues, kRowValues)) {
      const float noise = value;
      // Both a scale and its double hold these exactly.
      const float element = kElements[random() % 3 * 2] * size;
      if (kind == 1 && random() % 16 != 0) value = 0;
      if (kind == 2) value = element;
      if (kind == 3) value = element * (1 + noise * 0x1p-21F);
      if (kind == 4) value = element + noise * 0x1p-12F;
      if (kind == 5) value = std::copysign(size, noise);
      if (kind == 6 && row % 3 == 0) value = 0;
      if (kind == 7) value = std::ldexp(noise, -static_cast<int>(row % 16) - 7);
    }
  }
  return values;
}

void check_search(const TensorView& tensor, const Scheme& scheme) {
  CAPTURE(scheme.name(), dtype_name(tensor.dtype()), tensor.shape());
  const QuantizedTensor expected = detail::reference::quantize(tensor, scheme);
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    CHECK_THAT(difference(quantize(tensor, scheme), expected), is_none());
  });
}

TEST_CASE("a search settles ties and near ties as the scalar quantizer does") {
  const std::vector<float> values = tying_values(265);
  const std::vector<std::uint16_t> halves = to_bf16(values);
  // ModelOpt's signs of zero send it through the pipeline.
  const SchemeSweep sweep = expand_sweep(std::vector<std::string>{
      "nvfp4:rule={best,4over6-mse},dialect={te,ocp,torchao,modelopt,compressed-tensors,vllm}",
      "nvfp4:rule=best,scale={ue5m3,ue4m4,ue3m5,ue6m2},global={tensor,none}",
      "nvfp4:rule={best,4over6-mae},block=32", "nvfp4:rule=best,amax={0.01,2688}",
      "nvfp4:rule=best,round=stochastic,rht=16", "nvfp4:rule=best,axis=col",
      "mxfp4:rule=best,block={16,32}"});
  for (const Scheme& scheme : sweep.schemes) {
    check_search({values, {265, kRowValues}}, scheme);
    check_search(
        {as_bytes(std::span(halves).first(256 * kRowValues)), DType::bf16, {256, kRowValues}},
        scheme);
  }
}

TEST_CASE("a search gives the scalar quantizer's scales for values of any size") {
  const int exponent = GENERATE(-145, -120, -58, -44, 41, 69, 125);
  std::vector<float> values = normal_values(64 * kRowValues, 6);
  for (float& value : values) value = std::ldexp(value, exponent);
  for (const char* scheme : {"nvfp4:rule=best", "nvfp4:rule=4over6-mse", "mxfp4:rule=best"}) {
    check_search({values, {64, kRowValues}}, scheme);
  }
}

TEST_CASE("an estimate of the errors is enough for most Gaussian blocks, but for no tie") {
  const Scheme scheme = GENERATE("nvfp4:rule=best", "mxfp4:rule=best");
  const std::vector<float> values = normal_values(2048 * kRowValues, 7);
  const TensorView tensor(values, {2048, kRowValues});
  const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), DType::f32);
  REQUIRE(detail::PanelQuantizer::make(tensor, plan));
  check_search(tensor, scheme);

  const auto screened = [&](const std::vector<float>& own) {
    std::vector<float> scales(plan.blocks.size());
    return detail::simd::search_blocks(plan.arithmetic, plan.tensor_scale_of(5.25F),
                                       {own.data(), plan.blocks.size(), plan.block.cols},
                                       scales.data());
  };
  // In NVFP4 these are 1,536 times T, which 256 and 384 both hold exactly; 0.5 and 1 do in MXFP4.
  const std::vector<float> threes(values.size(), 3);
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    CHECK(screened(values) > plan.blocks.size() * 4 / 5);
    CHECK(screened(threes) == 0);
  });
}

}  // namespace
}  // namespace fp4lab::test
