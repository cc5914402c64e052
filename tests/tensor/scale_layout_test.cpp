#include <algorithm>
#include <numeric>

#include "fp4lab/files.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/conformance.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

QuantizedTensor with_scales(std::int64_t rows, std::int64_t cols,
                            std::span<const std::byte> scales) {
  QuantizedTensor tensor{"nvfp4", {rows, 16 * cols}};
  tensor.codes.assign(rows * 8 * cols, 0);
  for (const std::byte scale : scales) tensor.scales.push_back(static_cast<std::uint8_t>(scale));
  return tensor;
}

TEST_CASE("Swizzled scales lie where the layouts say, with zero padding") {
  std::vector<std::byte> scales(130 * 5, std::byte{1});
  scales[33 * 5 + 2] = std::byte{7};
  scales[129 * 5 + 4] = std::byte{9};
  QuantizedTensor tensor = with_scales(130, 5, scales);

  set_scale_layout(tensor, ScaleLayout::swizzled_128x4);
  REQUIRE(tensor.scales.size() == 256 * 8);
  CHECK(tensor.scales[1 * 16 + 1 * 4 + 2] == 7);
  CHECK(tensor.scales[3 * 512 + 1 * 16] == 9);
  CHECK(std::ranges::count(tensor.scales, 0) == 256 * 8 - 130 * 5);

  set_scale_layout(tensor, ScaleLayout::swizzled_8x4);
  REQUIRE(tensor.scales.size() == 136 * 8);
  CHECK(tensor.scales[4 * 2 * 32 + 1 * 4 + 2] == 7);
  CHECK(tensor.scales[(16 * 2 + 1) * 32 + 1 * 4] == 9);

  set_scale_layout(tensor, ScaleLayout::linear);
  CHECK(std::ranges::equal(as_bytes(std::span(tensor.scales)), scales));
}

TEST_CASE("A swizzled layout repeats a tile's scale for each row, and decodes the same") {
  const std::vector<float> values = uneven_values(40 * 50, 1);
  const QuantizedTensor linear = quantize({values, {40, 50}}, "nvfp4:block=16x16");
  QuantizedTensor tensor = linear;
  set_scale_layout(tensor, ScaleLayout::swizzled_8x4);
  for (int row = 0; row < 40; ++row)
    CHECK(tensor.scales[row * 4 + 3] == linear.scales[row / 16 * 4 + 3]);
  CHECK_THAT(difference(dequantize(tensor), dequantize(linear)), is_none());
  set_scale_layout(tensor, ScaleLayout::linear);
  CHECK_THAT(difference(tensor, linear), is_none());
}

TEST_CASE("Only one-byte scales can be swizzled") {
  CHECK_THROWS_WITH(storage_of("fp8", {4, 4}, ScaleLayout::swizzled_128x4), contains("one-byte"));
}

TEST_CASE("Both layouts give torchao's and FlashInfer's bytes, both ways", "[conformance]") {
  const Checkpoint file(conformance_path("layouts/swizzle.safetensors"));
  for (const std::string name : {"r5_c3", "r128_c8", "r200_c10"}) {
    const StoredTensor linear = file.read(name + ".linear");
    const Shape& shape = file.entry(name + ".linear").shape;
    for (const auto& [layout, suffix] : {std::pair{ScaleLayout::swizzled_128x4, ".swizzled_128x4"},
                                         {ScaleLayout::swizzled_8x4, ".swizzled_8x4"}}) {
      const StoredTensor swizzled = file.read(name + suffix);
      QuantizedTensor tensor = with_scales(shape[0], shape[1], linear.bytes());
      set_scale_layout(tensor, layout);
      CHECK(std::ranges::equal(as_bytes(std::span(tensor.scales)), swizzled.bytes()));
      set_scale_layout(tensor, ScaleLayout::linear);
      CHECK(std::ranges::equal(as_bytes(std::span(tensor.scales)), linear.bytes()));
    }
  }
}

}  // namespace
}  // namespace fp4lab::test
