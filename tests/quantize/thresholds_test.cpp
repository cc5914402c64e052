// The shortcut for large 16-bit tensors, against the pipeline that paths_test.cpp holds to the
// scalar quantizer.
#include "cpu/quantize/thresholds.hpp"

#include <cstring>
#include <random>

#include "fp4lab/quantize.hpp"
#include "numeric/elements.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

/// Every 16-bit pattern up to `most` in magnitude leads a run of 16, among smaller values within
/// a few binades of it.
std::vector<std::uint16_t> runs_of_every_maximum(std::int64_t count, int most, int binade) {
  std::mt19937 random(0);
  std::vector<std::uint16_t> codes(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto top = static_cast<int>(i / 16 % (most + 1));
    const int below = i % 16 == i / 16 % 16 ? 0 : static_cast<int>(random() % (5 * binade));
    codes[i] = static_cast<std::uint16_t>(std::max(top - below, 0) | (random() & 0x8000));
  }
  return codes;
}

void check_against_pipeline(const TensorView& tensor, const Scheme& scheme) {
  CAPTURE(scheme.name(), dtype_name(tensor.dtype()), tensor.shape());
  const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), tensor.dtype());
  REQUIRE(detail::ThresholdQuantizer::make(tensor, plan));

  // A gap after each value keeps the shortcuts out.
  std::vector<std::byte> spaced(4 * tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    std::memcpy(&spaced[4 * i], &tensor.memory()[2 * i], 2);
  }
  const QuantizedTensor expected =
      quantize({spaced, tensor.dtype(), tensor.shape(), {2 * tensor.cols(), 2}}, scheme);
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    CHECK_THAT(difference(quantize(tensor, scheme), expected), is_none());
  });
}

TEST_CASE("thresholds give the pipeline's bytes for every block maximum") {
  const auto check = [](DType dtype, const Shape& shape, int most, const char* scheme) {
    const auto codes =
        runs_of_every_maximum(shape[0] * shape[1], most, dtype == DType::bf16 ? 128 : 1024);
    check_against_pipeline({std::as_bytes(std::span(codes)), dtype, shape}, scheme);
  };
  // Sizes that leave some groups of blocks over, or less than a vector of them.
  check(DType::bf16, {257, 4096 + 32}, 0x7F7F, "mxfp4");
  check(DType::bf16, {1, (1 << 20) + 48}, 0x4100, "nvfp4");
  check(DType::bf16, {1024, 1024}, 0x7F7F, "nvfp4:dialect=vllm,block=32");
  check(DType::bf16, {1024, 1024}, 0x7F7F, "mxfp4:rule=rceil,block=16");
  check(DType::bf16, {12000, 96}, 0x7F7F, "nvfp4:scale=ue5m3,global=none,rule=up");
  check(DType::bf16, {1024, 1024}, 0x0400, "nvfp4:dialect=torchao");
  check(DType::f16, {1024, 1024}, 0x7BFF, "nvfp4:dialect=vllm,amax=100");
  check(DType::f16, {1024, 1056}, 0x7BFF, "mxfp4:rule=rceil,element=e3m0");
  // NaN and infinity.
  check(DType::bf16, {1024, 1024}, 0x7FFF, "nvfp4");
  check(DType::f16, {1024, 1024}, 0x7FFF, "mxfp4");
}

TEST_CASE("cells give the pipeline's bytes for every value under every scale") {
  // The first of each block sets its scale, and the others count down from it over six binades.
  std::vector<std::uint16_t> codes;
  for (int top = 0x3700; top < 0x4100; top += 3) {
    for (int below = 0; below < 810;) {
      codes.push_back(static_cast<std::uint16_t>(top));
      for (int i = 1; i < 16; ++i, ++below) {
        codes.push_back(static_cast<std::uint16_t>((top - below) | (below + top) % 2 << 15));
      }
    }
  }
  codes.resize(1 << 20);  // with blocks of zeros
  const TensorView tensor(std::as_bytes(std::span(codes)), DType::bf16, {1024, 1024});
  // Under this maximum many values tie.
  for (const char* scheme : {"nvfp4", "nvfp4:amax=5.25"}) check_against_pipeline(tensor, scheme);
}

TEST_CASE("the table of scales follows the formulas at every maximum, under any tensor scale") {
  const DType dtype = GENERATE(DType::bf16, DType::f16);
  const numeric::Format format = dtype == DType::bf16 ? numeric::kBF16 : numeric::kFP16;
  const std::vector<std::uint16_t> zeros(1 << 20);
  const TensorView tensor(std::as_bytes(std::span(zeros)), dtype, {1024, 1024});
  const SchemeSweep sweep = expand_sweep(std::vector<std::string>{
      "{nvfp4,mxfp4}:dialect={te,ocp,torchao,modelopt,compressed-tensors,vllm}",
      "nvfp4:scale={ue5m3,ue2m1},rule=up", "mxfp4:rule={ceil,even,rceil}"});
  int tables = 0;
  for (const Scheme& scheme : sweep.schemes) {
    const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), dtype);
    auto quantizer = detail::ThresholdQuantizer::make(tensor, plan);
    if (!quantizer) continue;
    for (const float amax : {0.0F, 1e-38F, 5.25F, 3e38F}) {
      const numeric::TensorScale tensor_scale = plan.tensor_scale_of(amax);
      const auto table = quantizer->tables_for(tensor_scale).scale_of_maximum;
      int wrong = 0;
      for (std::uint32_t code = 0; code < table.size(); ++code) {
        const float scale =
            numeric::block_scale(plan.arithmetic, numeric::decode(format, code), tensor_scale)
                .scale;
        wrong += table[code] == numeric::scale_bits(plan.arithmetic, scale) ? 0 : 1;
      }
      CAPTURE(scheme.name(), dtype_name(dtype), amax);
      CHECK(wrong == 0);
      ++tables;
    }
  }
  CHECK(tables >= 40);
}

TEST_CASE("cells serve every block whose scale is not zero") {
  const std::vector<std::uint16_t> zeros(1 << 20);
  const TensorView tensor(std::as_bytes(std::span(zeros)), DType::bf16, {1024, 1024});
  const detail::Plan plan = detail::make_plan("nvfp4", tensor.shape(), DType::bf16);
  auto quantizer = detail::ThresholdQuantizer::make(tensor, plan);
  REQUIRE(quantizer);
  for (int step = 128; step < 256; ++step) {
    const auto& tables = quantizer->tables_for(plan.tensor_scale_of(static_cast<float>(step)));
    CHECK(tables.most_in_cells == 0x7F7F);
    CHECK(tables.scale_of_maximum[tables.least_in_cells - 1] == 0);
  }
}

}  // namespace
}  // namespace fp4lab::test
