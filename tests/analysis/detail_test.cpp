#include <algorithm>
#include <cmath>

#include "fp4lab/analyze.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/draws.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

double error_in(const Region& region, const std::vector<float>& values,
                const Buffer<float>& decoded, std::int64_t cols) {
  double sum = 0;
  for (std::int64_t row = region.row; row < region.row + region.rows; ++row) {
    for (std::int64_t col = region.col; col < region.col + region.cols; ++col) {
      sum += std::pow(double{decoded[row * cols + col]} - values[row * cols + col], 2);
    }
  }
  return sum;
}

TEST_CASE("The detail of a small example") {
  // The first block has the scale 1 and becomes 6, 2, 0, -1; the last is exact.
  const std::vector<float> values = {7, 2.25F, 0.125F, -1, 0, 0, 0, 0, 8, 8, 8, 8};
  const ErrorDetail detail = analyze_detail({values, {3, 4}}, "mxfp4:block=4");
  const double total = 1 + 0.0625 + 0.015625;
  CHECK(detail.clipping_share == 1 / total);
  CHECK(detail.rounding_share == 0.0625 / total);
  CHECK(detail.flushing_share == 0.015625 / total);

  REQUIRE(detail.code_use.size() == 16);
  CHECK(detail.code_use[0].count == 5);
  CHECK(detail.code_use[6].count == 4);
  CHECK(detail.code_use[10].count == 1);
  CHECK(detail.code_use[10].value == -1);

  CHECK(detail.blocks == 3);
  CHECK(detail.zero_blocks == 1);
  CHECK(detail.crest_factor.min == 1);
  CHECK(detail.crest_factor.max == 7 / std::sqrt(55.078125 / 4));
  CHECK(detail.block_error.max == std::sqrt(total / 55.078125));
  REQUIRE(detail.worst_blocks.size() == 1);
  CHECK(detail.worst_blocks[0].squared_error == total);
  CHECK(detail.worst_cols.size() == 3);

  // With the scale 7/6 the first block becomes 7, 7/3, 0, -7/6.
  const double unrounded = std::pow(1 / 12.0, 2) + 0.015625 + std::pow(1 / 6.0, 2);
  CHECK_THAT(detail.unrounded_scale_mse, WithinRel(unrounded / 12, 1e-5));
  CHECK_THAT(detail.scale_cost_db, WithinRel(10 * std::log10(total / unrounded), 1e-5));
}

TEST_CASE("Under a transform that pads, the blocks' errors add up to their own total") {
  const std::vector<float> values = normal_values(40, 1);
  const ErrorDetail detail = analyze_detail({values, {2, 20}}, "nvfp4:rht=64");
  double sum = 0;
  for (const Region& block : detail.worst_blocks) sum += block.squared_error;
  CHECK_THAT(sum, WithinRel(detail.block_squared_error, 1e-12));
  CHECK(detail.stats.squared_error < sum);
}

TEST_CASE("Scales that underflow or saturate are counted") {
  const std::vector<float> values = {6 * 449, 6 * 448, 6 * 0x1p-6F, 5 * 0x1p-6F, 1e-9F, 0};
  const ErrorDetail detail = analyze_detail({values, {6}}, "nvfp4:block=1,global=none");
  CHECK(detail.scales_saturated == 1);
  CHECK(detail.scales_underflowed == 2);
}

TEST_CASE("The worst places are found across tiles, in the tensor's own orientation") {
  const std::int64_t rows = 300;
  const std::int64_t cols = 500;
  std::vector<float> values = normal_values(rows * cols, 1);
  values[290 * cols + 411] = 1000;
  values[290 * cols + 410] = values[291 * cols + 411] = 830;
  values[291 * cols + 410] = 800;
  for (const Scheme& scheme :
       expand_sweep("nvfp4:block={16,16x16,280x280,tensor},axis={row,col}").schemes) {
    CAPTURE(scheme.name());
    const TensorView tensor(values, {rows, cols});
    const ErrorDetail detail = analyze_detail(tensor, scheme);
    const Buffer<float> decoded = dequantize(quantize(tensor, scheme));
    CHECK(detail.worst_rows.at(0).row / 2 == 145);
    CHECK(detail.worst_cols.at(0).col / 2 == 205);
    for (const auto* regions : {&detail.worst_blocks, &detail.worst_rows, &detail.worst_cols}) {
      CHECK(std::ranges::is_sorted(*regions, std::greater(), &Region::squared_error));
      for (const Region& region : *regions) {
        CHECK_THAT(region.squared_error, WithinRel(error_in(region, values, decoded, cols), 1e-6));
      }
    }
  }
}

TEST_CASE("The quantiles are within 1% of the sorted crest factors") {
  const std::vector<float> values = uneven_values(1 << 16, 2);
  std::vector<double> crests;
  for (std::size_t start = 0; start < values.size(); start += 16) {
    double largest = 0;
    double energy = 0;
    for (const double value : std::span(values).subspan(start, 16)) {
      largest = std::max(largest, std::abs(value));
      energy += value * value;
    }
    crests.push_back(largest / std::sqrt(energy / 16));
  }
  std::ranges::sort(crests);
  const Distribution found = analyze_detail({values, {1 << 16}}, "nvfp4").crest_factor;
  CHECK_THAT(found.p25, WithinRel(crests[1023], 0.01));
  CHECK_THAT(found.median, WithinRel(crests[2047], 0.01));
  CHECK_THAT(found.p99, WithinRel(crests[4055], 0.01));
}

TEST_CASE("The detail is the same on any number of threads") {
  const std::vector<float> values = uneven_values(130 * 4500, 3);
  const auto figures = [&](const Scheme& scheme, int threads) {
    const ErrorDetail d = analyze_detail({values, {130, 4500}}, scheme, {.threads = threads});
    return std::vector{d.clipping_share,
                       d.crest_factor.mean,
                       d.block_error.mean,
                       d.scale_cost_db,
                       d.worst_blocks[0].squared_error,
                       d.worst_rows[9].signal,
                       d.worst_cols[9].squared_error};
  };
  for (const char* scheme : {"nvfp4:round=stochastic", "fp8:rht=16,axis=col"})
    CHECK(figures(scheme, 1) == figures(scheme, 3));
}

TEST_CASE("The detail adds up for random schemes and tensors") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const Scheme scheme = draw_scheme(random);
    const DrawnTensor tensor = draw_tensor(random, 10000);
    CAPTURE(seed, scheme.name());
    const ErrorDetail detail = analyze_detail(tensor.view(), scheme);
    CHECK(detail.stats == analyze(tensor.view(), scheme));
    std::int64_t uses = 0;
    for (const CodeUse& use : detail.code_use) uses += use.count;
    if (!detail.code_use.empty()) CHECK(uses == detail.stats.elements);
    if (std::isnan(detail.rounding_share)) continue;
    CHECK_THAT(detail.clipping_share + detail.flushing_share + detail.rounding_share,
               WithinAbs(1, 1e-12));
  }
}

}  // namespace
}  // namespace fp4lab::test
