#include "fp4lab/analyze.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/decibels.hpp"
#include "analysis/exact_sum.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/draws.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

// With blocks of 4, MXFP4 gives the first block the scale 1 and the values 6, 2, 0, -1.
const std::vector<float> kExample = {7, 2.25F, 0.125F, -1, 0, 0, 0, 0};

TEST_CASE("The figures of a small example") {
  const ErrorStats stats = analyze({kExample, {8}}, "mxfp4:block=4");
  const double squared_error = 1 + 0.0625 + 0.015625;
  const double signal = 49 + 5.0625 + 0.015625 + 1;
  CHECK(stats.mse() == squared_error / 8);
  CHECK_THAT(stats.sqnr_db(), WithinRel(10 * std::log10(signal / squared_error), 1e-14));
  CHECK(stats.max_error == 1);
  CHECK(stats.bias() == -1.375 / 8);
  CHECK(stats.shrink() == (7 + 0.5625 + 0.015625) / signal);
  CHECK(stats.flushed_share() == 0.125);
  CHECK(stats.clipped_share() == 0.125);
  CHECK(stats.bits_per_value() == 4 + 8.0 / 4);
  CHECK(analyze({kExample, {8}}, "nvfp4").stored_bits == 8 * 4 + 8 + 32);
}

TEST_CASE("Zeros, NaN and infinity give defined figures and spoil no total") {
  const std::vector<float> zeros(8);
  const ErrorStats of_zeros = analyze({zeros, {8}}, "nvfp4");
  CHECK(of_zeros.mse() == 0);
  CHECK(std::isnan(of_zeros.sqnr_db()));
  CHECK(std::isinf(analyze({kExample, {8}}, "fp16").sqnr_db()));

  std::vector<float> broken = kExample;
  broken[4] = std::nanf("");
  broken[7] = std::numeric_limits<float>::infinity();
  const ErrorStats clean = analyze({kExample, {8}}, "fp8");
  ErrorStats total = analyze({broken, {8}}, "fp8");
  CHECK(total.non_finite == 2);
  CHECK(total.values == 6);
  total += of_zeros;
  total += ErrorStats{};
  CHECK(total.sqnr_db() == clean.sqnr_db());
}

TEST_CASE("The sums are those of quantizing, dequantizing and subtracting") {
  int compared = 0;
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    std::mt19937_64 random(seed);
    const Scheme scheme = draw_scheme(random);
    const DrawnTensor drawn = draw_tensor(random, 10000);
    const TensorView tensor = drawn.view();
    CAPTURE(seed, scheme.name());
    const QuantizedTensor quantized = quantize(tensor, scheme);
    const Buffer<float> decoded = dequantize(quantized);
    const ErrorStats stats = analyze(tensor, scheme);
    REQUIRE(stats.non_finite == quantized.non_finite);
    REQUIRE(std::isfinite(stats.squared_error));

    ErrorStats plain;
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      const double value = tensor.at(i / tensor.cols(), i % tensor.cols());
      const double error = decoded[i] - value;
      plain.signal += value * value;
      plain.squared_error += error * error;
      plain.error_sum += error;
      plain.max_error = std::max(plain.max_error, std::abs(error));
      plain.flushed += value != 0 && decoded[i] == 0 ? 1 : 0;
    }
    if (stats.non_finite > 0 || !(plain.max_error < 3e38) || std::isnan(plain.error_sum)) continue;
    ++compared;
    CHECK_THAT(stats.signal, WithinRel(plain.signal, 1e-12));
    CHECK_THAT(stats.squared_error, WithinRel(plain.squared_error, 2e-7));
    CHECK_THAT(stats.max_error, WithinRel(plain.max_error, 1e-7));
    CHECK_THAT(stats.error_sum, WithinAbs(plain.error_sum, 1e-7 * plain.max_error *
                                                               static_cast<double>(tensor.size())));
    if (scheme.name().find("rht") == std::string::npos) CHECK(stats.flushed == plain.flushed);
  }
  CHECK(compared > 400);
}

TEST_CASE("The figures do not depend on the memory order, the type or the other schemes") {
  const std::int64_t rows = 70;
  const std::int64_t cols = 4300;
  const std::vector<std::uint16_t> bf16 = to_bf16(uneven_values(rows * cols, 1));
  const TensorView narrow(as_bytes(std::span(bf16)), DType::bf16, {rows, cols});
  std::vector<float> values(rows * cols);
  for (std::int64_t i = 0; i < rows * cols; ++i) values[i] = narrow.at(i / cols, i % cols);
  const std::vector<float> flipped = transposed(values, rows, cols);
  const TensorView column_major(as_bytes(std::span(flipped)), DType::f32, {rows, cols}, {1, rows});

  const SchemeSweep sweep =
      expand_sweep("{nvfp4:,fp8:,nvfp4:block=16x16,nvfp4:rht=16},axis={row,col}");
  const std::vector<ErrorStats> together = analyze({values, {rows, cols}}, sweep.schemes);
  for (std::size_t i = 0; i < together.size(); ++i) {
    const Scheme& scheme = sweep.schemes[i];
    CAPTURE(scheme.name());
    CHECK(analyze(column_major, scheme) == together[i]);
    // The transform rounds to BF16 for BF16 input.
    if (scheme.name().find("rht") == std::string::npos)
      CHECK(analyze(narrow, scheme) == together[i]);
  }
}

TEST_CASE("Decibels agree with the C library's, and are exact at powers of ten") {
  for (const double ratio : {5e-324, 0.3, 0.5, 1 - 0x1p-53, 1 + 0x1p-52, 1.999, 110.6, 1.7e308}) {
    CHECK_THAT(detail::to_decibels(ratio), WithinRel(10 * std::log10(ratio), 1e-15));
  }
  CHECK(detail::to_decibels(1) == 0);
  CHECK(detail::to_decibels(100) == 20);
  CHECK(detail::to_decibels(0) == -std::numeric_limits<double>::infinity());
}

TEST_CASE("An exact sum loses nothing to cancellation") {
  detail::ExactSum sum;
  detail::ExactSum other;
  for (const double value : {1e300, -0.1, 5e-324}) sum.add(value);
  for (const double value : {-1e300, -5e-324}) other.add(value);
  sum += other;
  CHECK(sum.value() == -0.1);
}

}  // namespace
}  // namespace fp4lab::test
