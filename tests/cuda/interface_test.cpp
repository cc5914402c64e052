// The public interface, with the simulator as the device.
#include "fp4lab/analyze.hpp"
#include "fp4lab/cuda.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "ptx/operands.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

const cuda::Stream kStream = {.device = "cuda-sim"};
const Options kSimulated = {.device = "cuda-sim"};

cuda::QuantizedView view_of(QuantizedTensor& tensor) {
  return {tensor.scheme, tensor.shape,        tensor.codes,
          tensor.scales, tensor.scale_layout, tensor.tensor_scale,
          tensor.amax,   tensor.global_scale, {&tensor.non_finite, 1}};
}

TEST_CASE("a device's name parses back, and a wrong one is refused with the right ones") {
  for (const char* name : {"cpu", "cuda", "cuda-sim", "cuda-sim:sm_103a", "cuda-sim:portable"}) {
    CHECK(Device(name).name() == name);
  }
  CHECK(Device("CUDA-Sim : SM_90A") == Device("cuda-sim:sm_90a"));
  CHECK_THROWS_WITH(Device("cudasim"), contains("did you mean 'cuda-sim'"));
  CHECK_THROWS_WITH(Device("cuda:0"), contains("CUDA_VISIBLE_DEVICES"));
  CHECK_THROWS_WITH(Device("cuda-sim:"), contains("sm_120a"));
  CHECK(parse_route("MMA-Sync") == GemmRoute::mma_sync);
  CHECK_THROWS_WITH(parse_route("cublas"), contains("cublaslt"));
}

TEST_CASE("the caller's memory may be strided, and aligned only to its values") {
  const std::vector<float> values = uneven_values(std::int64_t{40} * 100, 1);
  for (const Shape& strides : {Shape{100, 1}, {1, 50}, {-97, 1}}) {
    const TensorView tensor(std::as_bytes(std::span(values)), DType::f32, {35, 64}, strides,
                            strides[0] < 0 ? 3500 : 1);
    QuantizedTensor found = quantize(tensor, "nvfp4");
    const QuantizedTensor expected = found;
    std::vector<std::uint8_t> memory(expected.codes.size() + 1);
    cuda::QuantizedView view = view_of(found);
    view.codes = std::span(memory).subspan(1);
    std::ranges::fill(found.scales, 0);
    found.amax[0] = found.tensor_scale[0] = 0;
    cuda::quantize(tensor, view, kStream);
    std::ranges::copy(view.codes, found.codes.begin());
    CHECK_THAT(difference(found, expected), is_none());

    std::vector<float> decoded(tensor.size() + 1);
    cuda::dequantize(view, std::span(decoded).subspan(1), kStream);
    CHECK_THAT(difference(std::span(decoded).subspan(1), dequantize(expected)), is_none());
    std::vector<float> d(std::size_t{35} * 35);
    cuda::gemm(view, view, std::as_writable_bytes(std::span(d)), {}, {}, kStream);
    CHECK_THAT(difference(d, gemm(expected, expected).values), is_none());
  }
}

TEST_CASE("memory that does not fit is refused before any kernel runs") {
  const std::vector<float> values = normal_values(64, 1);
  const TensorView tensor(values, {2, 32});
  QuantizedTensor room = quantize(tensor, "nvfp4");
  const auto refusal = [&](const auto& change, const std::string& message) {
    cuda::QuantizedView view = view_of(room);
    change(view);
    CHECK_THROWS_WITH(cuda::quantize(tensor, view, kStream), contains(message));
  };
  refusal([](auto& view) { view.codes = view.codes.first(31); }, "needs 32 bytes of codes");
  refusal([](auto& view) { view.scale_layout = ScaleLayout::swizzled_128x4; }, "needs 512 bytes");
  refusal([](auto& view) { view.tensor_scale = {}; }, "room for its tensor_scale");
  refusal([](auto& view) { view.shape = {4, 16}; }, "the result is for [4, 16]");
  refusal([](auto& view) { view.scheme = "nvfp4:block=8"; }, "lack 'nvfp4:block=8'");
  refusal([](auto& view) { view.scheme = "nvfp4:block=row,rule=best"; }, "tries several scales");

  const cuda::QuantizedView view = view_of(room);
  const TensorView odd(std::as_bytes(std::span(values)).subspan(1), DType::bf16, {2, 32});
  CHECK_THROWS_WITH(cuda::quantize(odd, view, kStream), contains("not aligned to 2 bytes"));
  CHECK_THROWS_WITH(cuda::quantize(tensor, view, view, kStream), contains("axis=col"));
  CHECK_THROWS_AS(cuda::quantize(tensor, view, {.device = "cpu"}), InputError);
  std::vector<float> three(3);
  CHECK_THROWS_WITH(cuda::dequantize(view, three, kStream), contains("room for 3"));
  CHECK_THROWS_WITH(
      cuda::gemm(view, view, std::as_writable_bytes(std::span(three)), {}, {}, kStream),
      contains("takes 16 bytes, and d has 12"));
}

TEST_CASE("analysis gives the same figures from the kernels' codes") {
  std::vector<float> values = uneven_values(std::int64_t{33} * 70, 4);
  values[77] = std::numeric_limits<float>::infinity();
  const TensorView tensor(values, {33, 70});
  for (const char* scheme :
       {"nvfp4", "mxfp4:rht=32,axis=col", "fp8", "nvfp4:block=16x16,global_max=256", "bf16"}) {
    CAPTURE(scheme);
    CHECK(analyze(tensor, scheme, kSimulated) == analyze(tensor, scheme));
    CHECK(analyze_detail(tensor, scheme, kSimulated).block_squared_error ==
          analyze_detail(tensor, scheme).block_squared_error);
  }
  CHECK_THROWS_AS(analyze(tensor, "nvfp4:block=8", kSimulated), SchemeError);
  CHECK_THROWS_AS(analyze_detail(tensor, "nvfp4:block=8", kSimulated), SchemeError);
}

// The words that CUTLASS 4.2.0 builds; cute_layouts.cu compares the rest.
TEST_CASE("descriptors have the bits that CuTe gives them") {
  using gpu::MmaKind;
  CHECK(gpu::tcgen05_descriptor(0x400, 128, 256) == 0x0000401000080040U);
  CHECK(gpu::wgmma_descriptor(0x400, 128, 256) == 0x0000001000080040U);
  CHECK(gpu::tcgen05_instruction(MmaKind::nvfp4, 0) == 0x08200480U);
  CHECK(gpu::tcgen05_instruction(MmaKind::mxfp4, 0) == 0x08A00480U);
  CHECK(gpu::tcgen05_instruction(MmaKind::e4m3_e4m3, 0) == 0x08A00000U);
}

}  // namespace
}  // namespace fp4lab::test
