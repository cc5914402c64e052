// Naming the model of a product, and the forms of its operands.
#include <random>

#include "check/ids.hpp"
#include "fp4lab/check_gemm.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

QuantizedTensor operand(const Scheme& scheme, const Shape& shape, std::uint64_t seed) {
  return quantize({uneven_values(shape[0] * shape[1], seed), shape}, scheme);
}

TensorView view(const Product& product) {
  return {product.values, {product.rows, product.cols}};
}

TEST_CASE("the model, its split and its promotion are named") {
  const QuantizedTensor a = operand("fp8", {20, 1024}, 1);
  const QuantizedTensor b = operand("fp8", {30, 1024}, 2);
  for (const GemmSettings& used : {GemmSettings{Accumulation::blackwell, 3},
                                   {Accumulation::hopper, 1, 128},
                                   {Accumulation::fp32}}) {
    const GemmCheckResult result = check_gemm(a, b, view(gemm(a, b, used)));
    INFO(describe(result));
    CHECK(result.verdict == Verdict::exact);
    REQUIRE(result.matches.size() == 1);
    CHECK(result.matches[0].accumulation == used.accumulation);
    CHECK(result.matches[0].split_k == used.split_k);
    CHECK(result.matches[0].promote_every == used.promote_every);
  }
  const GemmSettings named = {Accumulation::blackwell};
  CHECK(check_gemm(a, b, view(gemm(a, b, {Accumulation::fp32})), named).verdict == Verdict::close);
  CHECK(ids_of(check_gemm(a, b, view(gemm(a, b, {Accumulation::hopper})), named)) ==
        Ids{"accumulator"});

  // No model promotes every 288, but a named Hopper is allowed its narrow sums.
  const Product odd = gemm(a, b, {Accumulation::hopper, 1, 288});
  CHECK(check_gemm(a, b, view(odd), {Accumulation::hopper}).verdict == Verdict::close);
  CHECK(ids_of(check_gemm(a, b, view(odd))) == Ids{"accumulator"});
}

TEST_CASE("operands of any scheme are exact for their own product, and one wrong output is found") {
  std::mt19937 random(3);
  for (const Scheme& scheme : expand_sweep("{nvfp4,mxfp4,fp8,bf16}:{block=tensor,block=row,block="
                                           "32x32,block=7,global=row,rht=16,axis=col,dialect=vllm}")
                                  .schemes) {
    const auto size = [&](int most) { return 1 + std::int64_t(random() % most); };
    const std::int64_t depth = size(200);
    const bool turned = scheme.name().find("axis=col") != std::string::npos;
    const auto shaped = [&](std::int64_t rows) {
      return turned ? Shape{depth, rows} : Shape{rows, depth};
    };
    QuantizedTensor a = operand(scheme, shaped(size(70)), random());
    const QuantizedTensor b = operand(scheme, shaped(1 + size(70)), random());
    if (storage_of(scheme, {1}).scale_bits == 8) set_scale_layout(a, ScaleLayout::swizzled_128x4);
    CAPTURE(scheme.name(), a.shape, b.shape);
    Product d = gemm(a, b);
    CHECK(check_gemm(a, b, view(d)).verdict == Verdict::exact);

    *std::ranges::max_element(d.values, {}, [](float value) { return std::abs(value); }) *= 1.25F;
    const GemmCheckResult result = check_gemm(a, b, view(d));
    CHECK(ids_of(result) == Ids{"unexplained"});
    CHECK(result.beyond_bound == 1);
  }
}

TEST_CASE("an output of another shape, a missing addend and unequal transforms are findings") {
  const QuantizedTensor a = operand("mxfp4", {8, 64}, 1);
  const QuantizedTensor b = operand("mxfp4", {12, 64}, 2);
  const Product d = gemm(a, b);
  CHECK(check_gemm(a, b, {d.values, {96}}).verdict == Verdict::exact);
  CHECK(ids_of(check_gemm(a, b, {d.values, {6, 16}})) == Ids{"shape"});
  CHECK_THAT(check_gemm(a, b, view(gemm(b, a))).summary, contains("transposed"));
  const std::vector<float> bias(12, 1000);
  CHECK_THAT(check_gemm(a, b, view(d), {}, {.bias = TensorView(bias, {12})}).summary,
             contains("bias was not added"));
  CHECK(ids_of(check_gemm(operand("mxfp4:rht=32", {8, 64}, 1), b, view(d))) ==
        Ids{"one-sided-rht"});
}

TEST_CASE("floats are quantized in each dialect, and codes are held to the scheme that is meant") {
  const std::vector<float> values = normal_values(16 * 128, 4);
  const TensorView x(values, {16, 128});
  const auto result = [&](const Scheme& used, const Scheme& meant) {
    const QuantizedTensor codes = quantize(x, used);
    const Product d = gemm(codes, codes);
    return std::pair(check_gemm({x, meant}, {x, meant}, view(d)),
                     check_gemm(codes, {codes, meant}, view(d)));
  };
  const auto verdicts = [&](const Scheme& used, const Scheme& meant) {
    const auto [of_floats, of_codes] = result(used, meant);
    return std::pair(of_floats.verdict, of_codes.verdict);
  };
  using enum Verdict;
  CHECK(verdicts("mxfp4", "mxfp4") == std::pair(exact, exact));
  CHECK(verdicts("mxfp4:dialect=vllm", "mxfp4") == std::pair(convention, convention));
  CHECK(verdicts("mxfp4", "nvfp4") == std::pair(fault, fault));
  CHECK(verdicts("nvfp4:block=16x16", "nvfp4") == std::pair(fault, fault));
  CHECK(verdicts("nvfp4:round=stochastic,seed=3", "nvfp4:round=stochastic") ==
        std::pair(unchecked, exact));
  CHECK(ids_of(result("mxfp4", "nvfp4").second) == Ids{"wrong-format"});
}

}  // namespace
}  // namespace fp4lab::test
