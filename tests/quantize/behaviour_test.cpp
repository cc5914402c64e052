// What the public quantizer promises, against values worked out here.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <thread>

#include "fp4lab/analyze.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fp4lab::test {
namespace {

using Bytes = Buffer<std::uint8_t>;
using Floats = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

QuantizedTensor quantize_row(const Floats& values, const Scheme& scheme) {
  return quantize({values, {std::ssize(values)}}, scheme);
}

TEST_CASE("NVFP4 of a few values") {
  // A = 2688 * 2, so T = 2. The blocks want the scales 448 and 30 / 6 / 2 = 2.5.
  const QuantizedTensor result = quantize_row({5376, -448, 30, -12.5F, -0.1F}, "nvfp4:block=2");
  CHECK(result.tensor_scale == Floats{2});
  CHECK(result.amax == Floats{5376});
  CHECK(result.scales == Bytes{0x7E, 0x42, 0x04});  // 448, 2.5, 4 * 2^-9
  CHECK(result.codes == Bytes{0x97, 0xC7, 0x0F});   // 6, -0.5; 6, -2 (a tie); -6 and a zero nibble
}

TEST_CASE("MXFP4's rules part on the block's maximum") {
  const Floats maxima = {4, 4.5F, 6.5F, 7};
  CHECK(quantize_row(maxima, "mxfp4:block=1,rule=floor").scales == Bytes{127, 127, 127, 127});
  CHECK(quantize_row(maxima, "mxfp4:block=1,rule=even").scales == Bytes{127, 127, 127, 128});
  CHECK(quantize_row(maxima, "mxfp4:block=1,rule=rceil").scales == Bytes{127, 127, 128, 128});
  CHECK(quantize_row(maxima, "mxfp4:block=1,rule=ceil").scales == Bytes{127, 128, 128, 128});
}

TEST_CASE("NaN and infinity are counted, show after decoding, and change no other block") {
  Floats values = normal_values(96, 1);
  values[3] = values[40] = 0;
  const Floats clean = values;
  values[3] = std::nanf("");
  values[40] = -kInfinity;
  for (const Scheme& scheme :
       expand_sweep("{nvfp4,mxfp4,mxfp8,fp8-e5m2,bf16,nvfp4:rht=16}").schemes) {
    CAPTURE(scheme.name());
    const QuantizedTensor result = quantize_row(values, scheme);
    const Buffer<float> decoded = dequantize(result);
    CHECK(std::isnan(decoded[3]));
    CHECK(!std::isfinite(decoded[40]));
    if (scheme == "nvfp4:rht=16") {
      CHECK(result.non_finite == 32);
      continue;
    }
    CHECK(result.non_finite == 2);
    const Buffer<float> expected = dequantize(quantize_row(clean, scheme));
    CHECK_THAT(difference(std::span(decoded).last(32), std::span(expected).last(32)), is_none());
  }
}

TEST_CASE("Finite input of any size decodes to finite values in every dialect") {
  const SchemeSweep sweep = expand_sweep(
      "{nvfp4:,nvfp4:rule=best,mxfp4:,mxfp4:rule=ceil,fp8:},dialect={te,ocp,torchao,modelopt,"
      "compressed-tensors,vllm,ggml}");
  for (const float size : {0.0F, 1e-45F, 1e-38F, 1e-35F, 1e36F, 3.4e38F}) {
    for (const Scheme& scheme : sweep.schemes) {
      CAPTURE(size, scheme.name());
      const Buffer<float> decoded = dequantize(quantize_row({size, -size / 3, 0}, scheme));
      CHECK(std::ranges::all_of(decoded, [](float value) { return std::isfinite(value); }));
      CHECK(decoded[2] == 0);
    }
  }
}

TEST_CASE("An empty tensor costs nothing, however long its other side") {
  const SchemeSweep sweep =
      expand_sweep("{nvfp4:,fp8:,nvfp4:global=row,nvfp4:rht=16},axis={row,col}");
  for (const Shape& shape : {Shape{0}, Shape{1LL << 40, 0}, Shape{0, 1LL << 40}}) {
    for (const Scheme& scheme : sweep.schemes) {
      const TensorView empty(Floats{}, shape);
      CHECK(dequantize(quantize(empty, scheme)).empty());
      CHECK(analyze(empty, scheme) == ErrorStats{});
      CHECK(analyze_detail(empty, scheme).blocks == 0);
    }
  }
}

TEST_CASE("2D tiles survive transposition, and 1D blocks do not") {
  const std::int64_t rows = 70;
  const std::int64_t cols = 200;
  const Floats values = uneven_values(rows * cols, 2);
  const Floats flipped = transposed(values, rows, cols);
  const auto differences = [&](const std::string& text) {
    const Buffer<float> straight = dequantize(quantize({values, {rows, cols}}, Scheme(text)));
    const Buffer<float> across = dequantize(quantize({flipped, {cols, rows}}, Scheme(text)));
    const Buffer<float> by_axis =
        dequantize(quantize({values, {rows, cols}}, Scheme(text + ",axis=col")));
    CHECK_THAT(difference(transposed(across, cols, rows), by_axis), is_none());
    return difference(straight, by_axis);
  };
  for (const Scheme& scheme :
       expand_sweep("{nvfp4,mxfp4,fp8}:block={5x5,16x16,128x128},dialect={te,ggml}").schemes) {
    CHECK_THAT(differences(scheme.name()), is_none());
  }
  CHECK(!differences("nvfp4:block=16").empty());
}

TEST_CASE("The mean of stochastic rounding converges on the input when nothing clips") {
  constexpr std::int64_t kDraws = 40000;
  const Floats block = {6, 5.3F, -4.1F, 2.2F, 1.6F, -0.7F, 0.1F, 0.004F};
  const TensorView repeated(as_bytes(std::span(block)), DType::f32, {kDraws, 8}, {0, 1});
  const Buffer<float> decoded = dequantize(quantize(repeated, "mxfp4:round=stochastic,seed=5"));
  for (int col = 0; col < 8; ++col) {
    double sum = 0;
    for (std::int64_t row = 0; row < kDraws; ++row) sum += decoded[row * 8 + col];
    // A draw's deviation is at most half the step; allow four standard errors.
    const double step = std::abs(block[col]) < 2 ? 0.5 : std::abs(block[col]) < 4 ? 1 : 2;
    CHECK_THAT(sum / kDraws, WithinAbs(block[col], 4 * (step / 2) / std::sqrt(kDraws)));
  }
}

TEST_CASE("The caller's floating-point modes change nothing, and are kept") {
  Floats values = uneven_values(1 << 17, 3);
  for (float& value : values) value *= 1e-37F;
  const TensorView tensor(values, {128, 1024});
  for (const char* text : {"nvfp4", "mxfp4:rht=32", "fp8:amax=0.3,prescale=16/17"}) {
    const QuantizedTensor expected = quantize(tensor, text);
    const Buffer<float> expected_values = dequantize(expected);
    const ErrorStats expected_stats = analyze(tensor, text);
    const double expected_sqnr = expected_stats.sqnr_db();

    std::fenv_t saved;
    std::fegetenv(&saved);
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);  // flush to zero, and read subnormals as zero
#endif
    const QuantizedTensor found = quantize(tensor, text, {.threads = 3});
    const Buffer<float> found_values = dequantize(found);
    const ErrorStats found_stats = analyze(tensor, text);
    const double found_sqnr = found_stats.sqnr_db();
    const volatile float tiny = 1e-30F;
    const volatile float rounded_up = 1 + tiny;
    std::fesetenv(&saved);

    CHECK(rounded_up > 1);
    CHECK_THAT(difference(found, expected), is_none());
    CHECK_THAT(difference(found_values, expected_values), is_none());
    CHECK(found_stats == expected_stats);
    CHECK(found_sqnr == expected_sqnr);
  }
}

TEST_CASE("Progress rises to 1 on the calling thread, and can stop the work") {
  const Floats row = normal_values(4096, 4);
  const TensorView tensor(as_bytes(std::span(row)), DType::f32, {256, 4096}, {0, 1});
  std::vector<double> shares;
  bool on_other_thread = false;
  const Options watched = {.threads = 2,
                           .progress = [&, caller = std::this_thread::get_id()](double share) {
                             on_other_thread |= std::this_thread::get_id() != caller;
                             shares.push_back(share);
                           }};
  static_cast<void>(
      analyze(tensor, expand_sweep("{nvfp4,mxfp4,nvfp4:global=row}").schemes, watched));
  CHECK(!on_other_thread);
  CHECK(std::ranges::is_sorted(shares));
  CHECK(shares.back() == 1);

  const Options stopped = {.threads = 2,
                           .progress = [](double) { throw std::runtime_error("stop"); }};
  CHECK_THROWS_WITH(quantize(tensor, "nvfp4", stopped), "stop");
}

TEST_CASE("Parts of the wrong size are refused, and missing optional ones are not") {
  QuantizedTensor tensor = quantize_row({12, 3, -1}, "nvfp4");
  Floats too_small(2);
  CHECK_THROWS_WITH(dequantize_into(tensor, too_small), contains("room for 2"));
  tensor.amax.clear();
  tensor.tensor_scale.clear();
  CHECK(dequantize(tensor)[0] == 6 * 448);
  tensor.codes.pop_back();
  CHECK_THROWS_WITH(dequantize(tensor), contains("needs 2 bytes of codes, and there are 1"));
  CHECK_THROWS_AS(quantize({too_small, {2}}, "nvfp4", {.threads = -1}), InputError);
}

}  // namespace
}  // namespace fp4lab::test
