#include "fp4lab/explain.hpp"

#include <cmath>

#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/draws.hpp"
#include "support/samples.hpp"
#include "tensor/storage.hpp"

namespace fp4lab::test {
namespace {

TEST_CASE("A block is explained from its maximum to each boundary") {
  const std::vector<float> values = {1, 1, 1, 1, 14, -5, std::nextafter(5.0F, 9.0F), 0.25F};
  const BlockExplanation block = explain({values, {2, 4}}, "mxfp4", 1, 2);
  CHECK(block.row == 1);
  CHECK(block.block_amax == 14);
  CHECK(block.scale == 2);
  CHECK(block.scale_code == 128U);
  CHECK(!block.tensor_scale);
  REQUIRE(block.values.size() == 4);

  CHECK(block.values[0].clipped);
  CHECK(block.values[0].error == -2);
  CHECK(block.values[0].boundary == 5);
  CHECK(block.values[1].code == 0xC);
  CHECK(block.values[1].boundary == -2.5F);
  CHECK(block.values[1].boundary_ulps == 0);
  CHECK(block.values[2].decoded == 6);
  CHECK(block.values[2].boundary_ulps == 1);
  CHECK(block.values[3].flushed);
  CHECK(block.values[3].boundary_distance == -0.125);

  CHECK_THROWS_WITH(explain({values, {2, 4}}, "mxfp4", 2, 0), contains("outside"));
  CHECK(explain({values, {2, 4}}, "nvfp4:rht=32", 1, 16).col == 16);
}

TEST_CASE("4over6 shows both of its trials") {
  // With the scale 1, 4.5 is off by 0.5; with 1.5, both values are exact.
  const std::vector<float> values = {6, 4.5F};
  const BlockExplanation block = explain({values, {2}}, "nvfp4:global=none,rule=4over6-mse", 0, 0);
  REQUIRE(block.candidates.size() == 2);
  CHECK(block.candidates[0].error == 0.25);
  CHECK(block.candidates[1].error == 0);
  CHECK(block.scale == 1.5F);
}

TEST_CASE("Of a large block, the values near the position are shown") {
  const std::vector<float> values = normal_values(100 * 100, 1);
  const BlockExplanation block = explain({values, {100, 100}}, "fp8", 40, 99);
  CHECK(block.rows == 100);
  REQUIRE(block.values.size() == 16 * 4);
  CHECK(block.values[0].row == 32);
  CHECK(block.values[0].col == 96);
}

TEST_CASE("An explanation has the codes and the scale that quantize stores") {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    std::mt19937_64 random(seed);
    const Scheme scheme = draw_scheme(random);
    const DrawnTensor drawn = draw_tensor(random, 3000);
    const TensorView tensor = drawn.view();
    if (tensor.size() == 0) continue;
    CAPTURE(seed, scheme.name());
    const auto at = static_cast<std::int64_t>(random() % tensor.size());
    const BlockExplanation block = explain(tensor, scheme, at / tensor.cols(), at % tensor.cols());
    const QuantizedTensor quantized = quantize(tensor, scheme);
    const Buffer<float> decoded = dequantize(quantized);
    const Storage storage = storage_of(scheme, tensor.shape());
    const bool flip = scheme.spec().transposed;
    int wrong = 0;
    int at_position = 0;
    for (const ExplainedValue& value : block.values) {
      const std::int64_t row = flip ? value.col : value.row;
      const std::int64_t col = flip ? value.row : value.col;
      wrong += value.code != detail::read_code(quantized.codes, storage, row, col) ? 1 : 0;
      if (value.row != at / tensor.cols() || value.col != at % tensor.cols()) continue;
      ++at_position;
      if (scheme.spec().rht == 0)
        CHECK(numeric::to_bits(value.decoded) == numeric::to_bits(decoded[at]));
    }
    CHECK(wrong == 0);
    CHECK(at_position == 1);
  }
}

}  // namespace
}  // namespace fp4lab::test
