// The detail's vector sums against plain loops that add in the same order.
#include <algorithm>
#include <cmath>

#include "analysis/exact_sum.hpp"
#include "analysis/turns.hpp"
#include "cpu/quantize/simd/breakdown.hpp"
#include "cpu/quantize/tiling.hpp"
#include "fp4lab/analyze.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/draws.hpp"
#include "support/samples.hpp"
#include "support/targets.hpp"
#include "tensor/storage.hpp"

namespace fp4lab::test {
namespace {

using detail::Index;
using detail::Rect;

/// Every figure, as bits.
std::vector<std::uint64_t> bits_of(const ErrorDetail& d) {
  std::vector<std::uint64_t> bits;
  const auto add = [&](auto... figures) {
    (bits.push_back(std::bit_cast<std::uint64_t>(figures)), ...);
  };
  add(d.block_squared_error, d.clipping_share, d.flushing_share, d.rounding_share,
      d.unrounded_scale_mse, d.scale_cost_db, d.zero_blocks, d.scales_underflowed,
      d.scales_saturated);
  for (const Distribution& each : {d.crest_factor, d.block_error})
    add(each.mean, each.min, each.p25, each.median, each.p75, each.p99, each.max);
  for (const CodeUse& use : d.code_use) add(use.count);
  for (const auto* regions : {&d.worst_blocks, &d.worst_rows, &d.worst_cols}) {
    for (const Region& at : *regions) add(at.row, at.col, at.signal, at.squared_error);
  }
  return bits;
}

/// A finite matrix under a scheme without a transform.
struct PlainSums {
  const detail::Plan& plan;
  std::span<const float> values;
  Buffer<float> decoded;

  /// Value by value within each tile, and then tile by tile.
  [[nodiscard]] Region of(const Rect& rect) const {
    const detail::Tiling tiling = detail::Tiling::for_blocks(plan);
    Region total;
    for (Index index = 0; index < tiling.count(); ++index) {
      const Rect tile = tiling.rect(index);
      Region part;
      for (Index row = std::max(tile.row, rect.row); row < std::min(tile.row_end(), rect.row_end());
           ++row) {
        for (Index col = std::max(tile.col, rect.col);
             col < std::min(tile.col_end(), rect.col_end()); ++col) {
          const Index i = row * plan.values.cols + col;
          const double error = decoded[i] - values[i];
          part.signal += double{values[i]} * values[i];
          part.squared_error += error * error;
        }
      }
      total.signal += part.signal;
      total.squared_error += part.squared_error;
    }
    return total;
  }
};

TEST_CASE("The sums of blocks, rows and columns take their terms in order") {
  for (const Shape& shape : {Shape{11, 4500}, Shape{190, 290}}) {
    const std::vector<float> values = uneven_values(shape[0] * shape[1], 4);
    for (const Scheme scheme : {"nvfp4", "mxfp8", "fp8", "nvfp4:block=3", "nvfp4:block=16x16",
                                "nvfp4:block=280x280", "nvfp4:element=e4m3,scale=none", "bf16"}) {
      CAPTURE(shape, scheme.name());
      const TensorView tensor(values, shape);
      const detail::Plan plan = detail::make_plan(scheme, shape, DType::f32);
      const PlainSums sums = {plan, values, dequantize(quantize(tensor, scheme))};
      const ErrorDetail found = analyze_detail(tensor, scheme);
      for (const auto* regions : {&found.worst_blocks, &found.worst_rows, &found.worst_cols}) {
        REQUIRE(!regions->empty());
        for (const Region& at : *regions) {
          const Region expected = sums.of({at.row, at.col, at.rows, at.cols});
          CHECK(at.signal == expected.signal);
          CHECK(at.squared_error == expected.squared_error);
        }
      }
      detail::ExactSum relative_errors;
      double worst = 0;
      for (Index i = 0; i < plan.blocks.size(); ++i) {
        const Region block = sums.of(plan.block_rect(i / plan.blocks.cols, i % plan.blocks.cols));
        relative_errors.add(std::sqrt(block.squared_error / block.signal));
        worst = std::max(worst, block.squared_error);
      }
      CHECK(found.block_error.mean ==
            relative_errors.value() / static_cast<double>(plan.blocks.size()));
      CHECK(found.worst_blocks[0].squared_error == worst);

      // Columns that lie together in memory are read in stacks of tiles.
      const std::vector<float> columns = transposed(values, shape[0], shape[1]);
      const TensorView by_columns(std::as_bytes(std::span(columns)), DType::f32, shape,
                                  {1, shape[0]});
      CHECK(bits_of(analyze_detail(by_columns, scheme, {.threads = 3})) == bits_of(found));
    }
  }
}

TEST_CASE("Each cause takes its errors in order, with one mark on a value or with both") {
  namespace simd = detail::simd;
  constexpr Index kCols = 200;
  constexpr Index kStride = 256;
  std::vector<float> errors = uneven_values(simd::kAbreast * kStride, 7);
  std::vector<float> values(errors.size());
  simd::CauseLanes expected{};
  std::mt19937_64 random(7);
  for (Index i = 0; i < std::ssize(errors); ++i) {
    const bool has_both = random() % 300 == 0;  // in about a third of the chunks
    const auto cause = random() % 3;
    const bool is_flushed = has_both || cause == 1;
    const bool is_beyond = has_both || cause == 2;
    const float error = std::abs(errors[i]);
    values[i] = is_flushed ? -error : 3 * error;
    errors[i] = is_beyond ? -error : error;
    simd::Abreast& sums = is_flushed ? (is_beyond ? expected.both : expected.flushing)
                                     : (is_beyond ? expected.clipping : expected.rounding);
    if (i % kStride < kCols) sums[i / kStride] += double{error} * error;
  }
  REQUIRE(expected.both != simd::Abreast{});
  const simd::Strips strips = {.first = {values.data(), errors.data()},
                               .stride = kStride,
                               .count = simd::kAbreast,
                               .extent = {1, kCols},
                               .block = {1, 40},
                               .lead = {}};
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    simd::EnergyLanes row;
    std::vector<simd::BlockLanes> blocks(strips.blocks().size());
    const simd::CauseLanes found = simd::sum_strips(strips, &row, blocks.data());
    CHECK(found.rounding == expected.rounding);
    CHECK(found.flushing == expected.flushing);
    CHECK(found.clipping == expected.clipping);
    CHECK(found.both == expected.both);
  });
}

TEST_CASE("The mean holds figures that are too small to be summed in vectors") {
  const std::vector<float> values = {1, 0x1p-40F, 1, 0x1p-3F + 0x1p-12F};
  const ErrorDetail found = analyze_detail({values, {2, 2}}, "mxfp4");
  const double second = double{values[3]} * values[3];
  CHECK(found.block_error.min == 0x1p-40);
  CHECK(found.block_error.mean == (0x1p-40 + std::sqrt(0x1p-24 / (1 + second))) / 2);
}

TEST_CASE("The detail of hostile tensors is the same on every target") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    std::mt19937_64 random(seed);
    const Scheme scheme = seed % 4 == 0 ? Scheme("nvfp4") : draw_scheme(random);
    const DrawnTensor tensor = draw_tensor(random, seed % 10 == 0 ? 100'000 : 5000);
    CAPTURE(seed, scheme.name());
    const std::vector<std::uint64_t> expected = bits_of(analyze_detail(tensor.view(), scheme));
    int threads = 0;
    for_each_target([&](const std::string& target) {
      CAPTURE(target);
      CHECK(bits_of(analyze_detail(tensor.view(), scheme, {.threads = ++threads})) == expected);
    });
  }
}

TEST_CASE("A round trip counts the codes that are stored, and costs the scales as a pass does") {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    std::mt19937_64 random(seed);
    const std::string keys =
        std::array{"element=e2m1,block=16", "element=e1m2,block=8", "element=int4,block=32",
                   "element=e4m3,block=row"}[seed % 4];
    const Scheme scheme((seed % 3 == 0 ? "mxfp4:" : "nvfp4:") + keys);
    const DrawnTensor tensor = draw_tensor(random, 20'000);
    CAPTURE(seed, scheme.name());
    const ErrorDetail found = analyze_detail(tensor.view(), scheme);
    if (found.stats.values == 0) continue;
    const Scheme unrounded("nvfp4:scale=fp32,global=none,dialect=ocp,rule=nearest," + keys);
    CHECK(found.unrounded_scale_mse == analyze(tensor.view(), unrounded).mse());

    if (found.stats.non_finite > 0) continue;
    const QuantizedTensor stored = quantize(tensor.view(), scheme);
    const Storage storage = storage_of(scheme, stored.shape);
    std::vector<std::int64_t> counts(found.code_use.size());
    for (Index i = 0; i < storage.rows * storage.cols; ++i)
      ++counts.at(detail::read_code(stored.codes, storage, i / storage.cols, i % storage.cols));
    for (const CodeUse& use : found.code_use) CHECK(use.count == counts[use.code]);
  }
}

TEST_CASE("Only a scheme without a round trip takes a second pass for the cost of its scales") {
  const std::vector<float> values = normal_values(1 << 16, 5);
  const auto has_second_pass = [&](const Scheme& scheme) {
    bool seen = false;
    const auto note = [&](double share) { seen = seen || (share >= 0.9 && share < 1); };
    static_cast<void>(analyze_detail({values, {256, 256}}, scheme, {1, note}));
    return seen;
  };
  CHECK(!has_second_pass("nvfp4"));
  CHECK(!has_second_pass("fp8"));
  CHECK(has_second_pass("nvfp4:round=stochastic"));
}

TEST_CASE("A thread that fails leaves no other waiting for its turn") {
  detail::Turns turns;
  std::atomic<bool> first_is_taken = false;
  bool second_is_finished = false;
  std::thread second([&] {
    while (!first_is_taken) std::this_thread::yield();
    turns.take([](Index /*item*/) {}, [&] { second_is_finished = true; });
  });
  const auto fail = [&](Index /*item*/) {
    first_is_taken = true;
    throw std::bad_alloc();
  };
  CHECK_THROWS_AS(turns.take(fail, [] {}), std::bad_alloc);
  second.join();
  CHECK(!second_is_finished);
  // It would add to a batch that was never emptied.
  bool third_is_begun = false;
  turns.take([&](Index /*item*/) { third_is_begun = true; }, [] {});
  CHECK(!third_is_begun);
}

}  // namespace
}  // namespace fp4lab::test
