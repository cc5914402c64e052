// The public quantizer against the oracle, over random schemes, shapes and strides.
#include "fp4lab/quantize.hpp"

#include "oracle/bridge.hpp"
#include "support/catch.hpp"
#include "support/draws.hpp"
#include "support/same_bits.hpp"

namespace fp4lab::test {
namespace {

void check_case(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const Scheme scheme = draw_scheme(random);
  // The oracle tries up to 34 scales a block under `best`.
  const bool is_slow = scheme.name().find("best") != std::string::npos;
  const DrawnTensor tensor = draw_tensor(random, is_slow ? 100 : 600);
  CAPTURE(seed, scheme.name(), dtype_name(tensor.dtype), tensor.shape, tensor.strides);

  const QuantizedTensor ours = quantize(tensor.view(), scheme);
  const QuantizedTensor exact = oracle_quantize(tensor.view(), scheme);
  CHECK_THAT(difference(ours, exact), is_none());
  CHECK_THAT(difference(dequantize(exact), oracle_dequantize(exact)), is_none());
}

TEST_CASE("Quantizing and dequantizing give the oracle's bits") {
  for (std::uint64_t seed = 0; seed < 1500; ++seed) check_case(seed);
}

TEST_CASE("Quantizing and dequantizing give the oracle's bits in many more cases", "[.long]") {
  for (std::uint64_t seed = 1500; seed < 20000; ++seed) check_case(seed);
}

TEST_CASE("Bytes that no quantizer writes decode as in the oracle") {
  // NaN and signed scales, the lowest integer, and codes that a dialect avoids.
  const SchemeSweep sweep = expand_sweep(
      "{nvfp4,mxfp4,mxfp8,mxfp8-e5m2,mxint8,fp8}:block=8,rht={off,4},"
      "dialect={te,ocp,torchao,modelopt,compressed-tensors,vllm,ggml}");
  const std::vector<float> ones(1024, 1);
  std::mt19937 random(1);
  for (const Scheme& scheme : sweep.schemes) {
    CAPTURE(scheme.name());
    QuantizedTensor tensor = quantize(TensorView(ones, {8, 128}), scheme);
    for (std::uint8_t& byte : tensor.codes) byte = static_cast<std::uint8_t>(random());
    for (std::uint8_t& byte : tensor.scales) byte = static_cast<std::uint8_t>(random());
    tensor.scales[0] = 0x7F;
    tensor.scales[1] = 0xFF;
    CHECK_THAT(difference(dequantize(tensor), oracle_dequantize(tensor)), is_none());
  }
}

}  // namespace
}  // namespace fp4lab::test
