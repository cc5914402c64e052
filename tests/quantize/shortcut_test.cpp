// Quantizing under the largest value so far, and the ways in which large tensors are read and
// stored.
#include "cpu/quantize/shortcut.hpp"

#include <cmath>

#include "cpu/quantize/panels.hpp"
#include "cpu/quantize/thresholds.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

using detail::Index;
using detail::Stages;

constexpr std::uint16_t kTen = 0x4120;
constexpr std::uint16_t kHundred = 0x42C8;
constexpr std::uint16_t kNan = 0x7FC0;

class CountedShortcut final : public detail::Shortcut {
 public:
  explicit CountedShortcut(Shortcut& own) : own_(own) {}

  [[nodiscard]] std::uint32_t scan(Stages stages, const detail::Executor& executor) const override {
    return own_.scan(stages, executor);
  }
  std::uint32_t quantize(Stages stages, const numeric::TensorScale& tensor_scale,
                         const QuantizedView& result, const detail::Executor& executor) override {
    count_ += stages.to - stages.from;
    return own_.quantize(stages, tensor_scale, result, executor);
  }
  [[nodiscard]] double scan_cost() const override { return own_.scan_cost(); }
  [[nodiscard]] Index pieces() const override { return own_.pieces(); }
  [[nodiscard]] Index stages_quantized() const { return count_; }

 private:
  Shortcut& own_;
  Index count_ = 0;
};

/// A gap after each value keeps the shortcuts out.
QuantizedTensor by_pipeline(const TensorView& tensor, std::span<const std::uint16_t> values,
                            const Scheme& scheme) {
  std::vector<std::uint16_t> spaced(2 * values.size());
  for (std::size_t i = 0; i < values.size(); ++i) spaced[2 * i] = values[i];
  return quantize(
      {as_bytes(std::span(spaced)), DType::bf16, tensor.shape(), {2 * tensor.cols(), 2}}, scheme);
}

/// Returns how many stages were quantized, or nothing if the shortcut gave up.
std::optional<Index> check_running(std::span<const std::uint16_t> values, const Scheme& scheme,
                                   Index scanned, int threads = 1) {
  CAPTURE(scheme.name(), scanned, threads);
  const TensorView tensor(as_bytes(values), DType::bf16, {std::ssize(values) / 1024, 1024});
  const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), DType::bf16);
  auto thresholds = detail::ThresholdQuantizer::make(tensor, plan);
  auto panels = detail::PanelQuantizer::make(tensor, plan);
  REQUIRE(panels);
  CountedShortcut shortcut(thresholds ? static_cast<detail::Shortcut&>(*thresholds) : *panels);

  double progress = 0;
  bool fell = false;
  const Options options = {.threads = threads, .progress = [&](double share) {
                             fell |= share < progress;
                             progress = share;
                           }};
  QuantizedTensor found{scheme};
  const QuantizedView view = detail::make_room(tensor, found);
  const auto tensor_scale = detail::quantize_under_running_maximum(shortcut, plan, scanned, view,
                                                                   detail::Executor(options));
  CHECK_FALSE(fell);
  if (!tensor_scale) return std::nullopt;
  detail::store_tensor_scale(plan, *tensor_scale, 0, view);
  CHECK_THAT(difference(found, by_pipeline(tensor, values, scheme)), is_none());
  return shortcut.stages_quantized();
}

TEST_CASE("only the stages up to the tensor's maximum are quantized twice") {
  const Scheme scheme = GENERATE("nvfp4", "nvfp4:round=stochastic");
  std::vector<std::uint16_t> plain = to_bf16(normal_values(1 << 20, 1));
  plain[1] = kTen;
  const auto stages_with = [&](std::uint16_t value, Index at, Index scanned, int threads = 1) {
    std::vector<std::uint16_t> values = plain;
    values[at] = value;
    return check_running(values, scheme, scanned, threads);
  };
  constexpr Index kStage = (1 << 20) / Stages::kCount;
  CHECK(stages_with(kHundred, 8 * kStage - 1, 8) == 32);
  CHECK(stages_with(kHundred, 8 * kStage, 8) == 33);
  CHECK(stages_with(kHundred, 20 * kStage + 77, 0) == 32 + 21);
  CHECK(stages_with(kHundred, 32 * kStage - 1, 8) == 32 + 24);
  CHECK(stages_with(kHundred, 32 * kStage - 1, 32) == 32);
  // Several threads take the rest in three steps: here 9, 9 and 7 stages.
  CHECK(stages_with(kHundred, 7 * kStage, 7, 2) == 32 + 9);
  CHECK(stages_with(kHundred, 16 * kStage, 7, 3) == 32 + 18);
  CHECK(stages_with(kHundred, 32 * kStage - 1, 7, 2) == 32 + 25);
  CHECK_FALSE(stages_with(kNan, 20 * kStage, 7, 2));
  CHECK_FALSE(stages_with(kNan, 0, 8));
  CHECK_FALSE(stages_with(kNan, 32 * kStage - 1, 8));
}

TEST_CASE("a maximum that keeps rising is found by a scan, after four stages") {
  const Scheme scheme = GENERATE("nvfp4:dialect=torchao", "nvfp4:axis=col", "nvfp4:block=16x16",
                                 "nvfp4:rht=16", "nvfp4:rht=16,axis=col,round=stochastic");
  std::vector<float> values = normal_values(1040 * 1024, 2);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = std::ldexp(values[i], static_cast<int>(i >> 14));
  }
  // Tiles that lie side by side may share a maximum.
  const std::optional<Index> stages = check_running(to_bf16(values), scheme, 2);
  CHECK(stages >= Stages::kCount + 4);
  CHECK(stages < Stages::kCount + (scheme.spec().transposed ? 28 : 6));
  values.back() = std::nanf("");
  CHECK_FALSE(check_running(to_bf16(values), scheme, 2));
}

TEST_CASE("a scan of some stages meets every value that they quantize") {
  const Scheme scheme = GENERATE("nvfp4", "nvfp4:axis=col", "nvfp4:block=16x16", "nvfp4:rht=16",
                                 "nvfp4:rht=16,axis=col");
  std::vector<std::uint16_t> values(1040 * 1024);
  const TensorView tensor(as_bytes(std::span(values)), DType::bf16, {1040, 1024});
  const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), DType::bf16);
  auto thresholds = detail::ThresholdQuantizer::make(tensor, plan);
  auto panels = detail::PanelQuantizer::make(tensor, plan);
  REQUIRE(panels);
  auto& shortcut = thresholds ? static_cast<detail::Shortcut&>(*thresholds) : *panels;
  QuantizedTensor found{scheme};
  const QuantizedView view = detail::make_room(tensor, found);
  const Options options = {.threads = 1};
  const detail::Executor executor(options);
  // Falling values put a range's maximum at its start, and rising ones at its end.
  for (const bool rises : {false, true}) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<std::uint16_t>(0x2000 + (rises ? i : values.size() - i) / 128);
    }
    for (const Stages stages : {Stages{0, 7}, Stages{7, 19}, Stages{19, Stages::kCount}}) {
      CAPTURE(scheme.name(), rises, stages.from);
      const std::uint32_t scanned = shortcut.scan(stages, executor);
      CHECK(scanned >= shortcut.quantize(stages, plan.tensor_scale_of(1), view, executor));
      CHECK(scanned <= shortcut.scan({}, executor));
    }
  }
}

TEST_CASE("tables are filled only once for a tensor too small to pay for more") {
  const std::vector<std::uint16_t> values(1 << 20);
  const TensorView tensor(as_bytes(std::span(values)), DType::bf16, {1024, 1024});
  const detail::Plan plan = detail::make_plan("nvfp4", tensor.shape(), DType::bf16);
  const auto thresholds = detail::ThresholdQuantizer::make(tensor, plan);
  REQUIRE(thresholds);
  CHECK(detail::stages_to_scan(*thresholds, 16 << 20, 1) == Stages::kCount);
  CHECK(detail::stages_to_scan(*thresholds, 32 << 20, 1) < Stages::kCount);
}

TEST_CASE("a result may lie next to the tensor's values, but not among them") {
  // The values are the bytes from 1,024 to 3,072, with the rows in either order.
  std::vector<std::uint8_t> memory(4096);
  const bool is_reversed = GENERATE(false, true);
  const TensorView tensor(as_bytes(std::span(memory)), DType::bf16, {32, 32},
                          {is_reversed ? -32 : 32, 1}, is_reversed ? 1536 - 32 : 512);
  const auto quantize_at = [&](std::size_t codes, std::size_t scales) {
    quantize_into(tensor,
                  QuantizedView{"mxfp4", tensor.shape(), std::span(memory).subspan(codes, 512),
                                std::span(memory).subspan(scales, 32)});
  };
  CHECK_NOTHROW(quantize_at(512, 3072));
  CHECK_NOTHROW(quantize_at(3072, 992));
  CHECK_THROWS_AS(quantize_at(513, 3072), InputError);
  CHECK_THROWS_AS(quantize_at(1024, 3072), InputError);
  CHECK_THROWS_AS(quantize_at(512, 3071), InputError);
}

TEST_CASE("a large tensor is read once where it can be, and its codes bypass the cache") {
  constexpr Index kSide = 4096;
  const Scheme scheme = GENERATE("nvfp4", "nvfp4:round=stochastic", "nvfp4:axis=col");
  const std::vector<std::uint16_t> some = to_bf16(normal_values(100'003, 3));
  std::vector<std::uint16_t> values(kSide * kSide);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = some[i % some.size()];
  values[values.size() / 8 * 7] = kHundred;
  const TensorView tensor(as_bytes(std::span(values)), DType::bf16, {kSide, kSide});

  const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), DType::bf16);
  const auto panels = detail::PanelQuantizer::make(tensor, plan);
  REQUIRE(panels);
  CHECK(detail::stages_to_scan(*panels, 2 * tensor.size(), 1) < Stages::kCount / 8 * 7);
  CHECK(detail::stages_to_scan(*panels, 2 * tensor.size(), 64) == Stages::kCount);

  const QuantizedTensor expected = by_pipeline(tensor, values, scheme);
  for_each_target([&](const std::string& target) {
    CAPTURE(scheme.name(), target);
    QuantizedTensor found = quantize(tensor, scheme, {.threads = 1});
    CHECK(detail::should_stream(detail::make_room(tensor, found), found.codes.data(), kSide / 2));
    const bool is_same = found.codes == expected.codes && found.scales == expected.scales;
    CHECK(is_same);
  });
}

}  // namespace
}  // namespace fp4lab::test
