// The shortcut to E2M1 codes, against the scalar quantizer and the written rules.
#include "cpu/quantize/panels.hpp"

#include <cmath>
#include <limits>

#include "cpu/quantize/reference.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"
#include "support/targets.hpp"
#include "tensor/storage.hpp"

namespace fp4lab::test {
namespace {

constexpr std::array kE2M1Magnitudes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};

void check_panels(const TensorView& tensor, const Scheme& scheme) {
  CAPTURE(scheme.name(), dtype_name(tensor.dtype()), tensor.shape(), tensor.strides());
  const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), tensor.dtype());
  REQUIRE(detail::PanelQuantizer::make(tensor, plan));
  const QuantizedTensor expected = detail::reference::quantize(tensor, scheme);
  int threads = 0;
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    // Stale bytes in the result must all be overwritten.
    QuantizedTensor found{scheme};
    found.codes.assign(expected.codes.size(), 0xFF);
    found.scales.assign(expected.scales.size(), 0xFF);
    quantize_into(tensor, found, {.threads = ++threads});
    CHECK_THAT(difference(found, expected), is_none());
  });
}

TEST_CASE("panels give the scalar quantizer's bytes in every orientation") {
  const std::vector<float> values = uneven_values(120'000, 1);
  const std::vector<std::uint16_t> halves = to_bf16(values);
  const SchemeSweep sweep = expand_sweep(std::vector<std::string>{
      "nvfp4:block={16,16x16},rht={off,16},round={nearest-even,stochastic},axis={row,col}",
      "mxfp4:block={32,32x32},rht={off,32},round={nearest-even,stochastic},axis={row,col}"});
  std::mt19937_64 random(0);
  for (const Scheme& scheme : sweep.schemes) {
    const detail::Extent block = detail::make_plan(scheme, {64, 64}, DType::f32).block;
    for (int layout = 0; layout < 4; ++layout) {
      // Rows that end within a vector, and more blocks than a batch or a tile holds.
      const bool is_tall = random() % 2 == 0;
      const auto more = static_cast<std::int64_t>(random() % 30);
      Shape shape = {detail::round_up((is_tall ? 250 : 16) + more, block.rows),
                     block.cols * (is_tall ? 1 + more % 3 : 9 + more)};
      if (scheme.spec().transposed) std::swap(shape[0], shape[1]);
      const Shape strides = std::array<Shape, 4>{
          {{shape[1], 1}, {shape[1] + 3, 1}, {1, shape[0]}, {-shape[1], 1}}}[layout];
      const std::int64_t offset = layout == 3 ? shape[0] * shape[1] : 1;
      check_panels(
          random() % 2 == 0
              ? TensorView(as_bytes(std::span(values)), DType::f32, shape, strides, offset)
              : TensorView(as_bytes(std::span(halves)), DType::bf16, shape, strides, offset),
          scheme);
    }
  }
}

TEST_CASE("panels cover a tensor of several tiles, whose last is short") {
  const std::vector<std::uint16_t> halves = to_bf16(uneven_values(288 * 288, 4));
  const SchemeSweep sweep = expand_sweep(std::vector<std::string>{
      "nvfp4:block={16,16x16},round=stochastic,axis={row,col}", "mxfp4:rht=32,axis={row,col}"});
  for (const Scheme& scheme : sweep.schemes) {
    check_panels({as_bytes(std::span(halves)), DType::bf16, {288, 288}}, scheme);
  }
  check_panels({as_bytes(std::span(halves)), DType::bf16, {18, 4128}, {4130, 1}}, "nvfp4");
  check_panels({as_bytes(std::span(halves)), DType::bf16, {2051, 16}}, "nvfp4");
}

TEST_CASE("panels find a transform's maximum in a block that barely exceeds the bound on it") {
  // A lone value gives sixteen results of a quarter of it, which is just the bound.
  std::vector<float> values(512 * 16);
  values[3] = 1;
  values[300 * 16 + 9] = -std::nextafter(1.0F, 2.0F);
  for (const char* scheme : {"nvfp4:rht=16", "nvfp4:rht=16,axis=col"}) {
    check_panels({values, {512, 16}}, scheme);
  }
}

TEST_CASE("panels follow each dialect and rule, on values of every size") {
  std::vector<float> values = normal_values(280 * 32, 2);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = std::ldexp(values[i], static_cast<int>(i / 32) - 155);
  }
  const SchemeSweep sweep = expand_sweep(std::vector<std::string>{
      "nvfp4:dialect={te,ocp,torchao,vllm},round={nearest-even,stochastic}",
      "nvfp4:scale=ue5m3,rule=up,global=none", "nvfp4:amax=1", "mxfp4:rule={floor,even,rceil}"});
  for (const Scheme& scheme : sweep.schemes) {
    check_panels({values, {280, 32}}, scheme);
    check_panels({std::span(values).first(40 * 32), {40 * 32}}, scheme);
  }
}

TEST_CASE("panels transform BF16 values from subnormal ones to those that nearly overflow") {
  const int lowest = GENERATE(-136, 108, 111);
  std::vector<float> values = normal_values(256 * 32, 5);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = i % 3 == 0 ? 0 : std::ldexp(values[i], lowest + static_cast<int>(i / 512));
  }
  const std::vector<std::uint16_t> halves = to_bf16(values);
  const SchemeSweep sweep = expand_sweep(std::vector<std::string>{
      "nvfp4:rht=16,axis={row,col}", "mxfp4:block=16,rht=16,round=stochastic", "mxfp4:rht=32"});
  for (const Scheme& scheme : sweep.schemes) {
    check_panels({as_bytes(std::span(halves)), DType::bf16, {256, 32}}, scheme);
  }
}

TEST_CASE("panels round a tie and its two neighbours as the scalar quantizer does") {
  std::vector<float> values(32 * 32);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float tie = (kE2M1Magnitudes[i % 7] + kE2M1Magnitudes[i % 7 + 1]) / 2;
    const float value = std::nextafter(tie, std::array{0.0F, tie, 8.0F}[i % 3]);
    // The first of each block gives it the scale 1, and saturates.
    values[i] = (i % 32 == 0 ? 7.5F : value) * (i % 5 < 2 ? -1.0F : 1.0F);
  }
  check_panels({values, {32, 32}}, "mxfp4");
}

TEST_CASE("panels round up from exactly where the random number carries") {
  const Shape shape = {48, 64};
  const Scheme scheme = "mxfp4:round=stochastic,seed=81985529216486895,stream=1311768467463790320";
  detail::Plan plan = detail::make_plan(scheme, shape, DType::f32);
  // As in a shard, whose counters here carry into their upper word.
  plan.first_run = (std::int64_t{1} << 32) - 101;
  plan.row_runs = GENERATE(4, 7);

  std::vector<float> values;
  std::vector<std::uint32_t> codes;
  for (int i = 0; i < 48 * 64; ++i) {
    const numeric::PhiloxWords words =
        numeric::philox(scheme.spec().seed, plan.random_run(i / 64, i % 64), scheme.spec().stream);
    const std::uint32_t z =
        numeric::random_share(words.word[i % 16 / 4], i % 4, numeric::BitSharing::e2m1x4);
    const float low = kE2M1Magnitudes[i % 7];
    const float high = kE2M1Magnitudes[i % 7 + 1];
    const float edge = high - (high - low) * static_cast<float>(z) / 65536;
    const bool is_below = i % 3 == 0;
    values.push_back(i % 32 == 5 ? 7 : is_below ? std::nextafter(edge, 0.0F) : edge);
    codes.push_back(i % 32 == 5 ? 7 : i % 7 + (is_below ? 0 : 1));
  }

  const TensorView tensor(values, shape);
  const Options options;
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    QuantizedTensor found{scheme};
    REQUIRE(detail::PanelQuantizer::make(tensor, plan)
                .value()
                .quantize({}, {1, 1, 1}, detail::make_room(tensor, found),
                          detail::Executor(options)) == numeric::to_bits(7.0F));
    std::vector<std::uint32_t> found_codes(codes.size());
    for (int i = 0; i < 48 * 64; ++i) {
      found_codes[i] = detail::read_code(found.codes, plan.storage, i / 64, i % 64);
    }
    CHECK(found_codes == codes);
  });
}

TEST_CASE("panels leave a tensor with NaN, infinity or an overflowing run to the pipeline") {
  const float fault = GENERATE(std::nanf(""), -std::numeric_limits<float>::infinity(), 3e38F);
  std::vector<float> values = normal_values(96 * 64, 3);
  values[5000] = values[5001] = values[5064] = fault;
  const std::vector<std::uint16_t> halves = to_bf16(values);
  const SchemeSweep sweep = expand_sweep(std::vector<std::string>{
      "nvfp4:block={16,16x16},rht={off,16},axis={row,col}", "mxfp4:rht=32,axis={row,col}"});
  for (const Scheme& scheme : sweep.schemes) {
    check_panels({values, {96, 64}}, scheme);
    check_panels({as_bytes(std::span(halves)), DType::bf16, {96, 64}}, scheme);
  }
}

}  // namespace
}  // namespace fp4lab::test
