// What `gemm` does with whole tensors: every kind of scheme, the epilogue, groups and errors.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "gemm/routes.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

using enum Accumulation;

QuantizedTensor sample(const Scheme& scheme, std::int64_t rows, std::int64_t cols, int seed = 1) {
  return quantize(TensorView(normal_values(rows * cols, seed), {rows, cols}), scheme);
}

template <class T>
std::vector<double> looped_product(const T& a, const T& b, std::size_t depth) {
  std::vector<double> product;
  for (std::size_t i = 0; i < a.size(); i += depth) {
    for (std::size_t j = 0; j < b.size(); j += depth) {
      double& sum = product.emplace_back();
      for (std::size_t k = 0; k < depth; ++k) sum += double{a[i + k]} * b[j + k];
    }
  }
  return product;
}

template <class T>
double relative_error(const T& found, const std::vector<double>& expected) {
  REQUIRE(found.size() == expected.size());
  double error = 0;
  double signal = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    error += (found[i] - expected[i]) * (found[i] - expected[i]);
    signal += expected[i] * expected[i];
  }
  return std::sqrt(error / signal);
}

TEST_CASE("every model multiplies the dequantized operands") {
  const std::vector<std::pair<Scheme, Scheme>> pairs = {
      {"nvfp4", "nvfp4:block=16x16"},
      {"nvfp4:rht=16,round=stochastic", "nvfp4:rht=16"},
      {"mxfp4:rht=128,signs=7", "mxfp8:rht=128,signs=7"},
      {"nvfp4:global=row", "nvfp4:global=row,rule=4over6-mse"},
      {"nvfp4:dialect=vllm", "nvfp4:dialect=modelopt,global=row"},
      {"nvfp4:prescale=16/17", "nvfp4:dialect=ggml"},
      {"mxfp4:prescale=3/4", "mxfp4:block=32x32"},
      {"nvfp4:block=row", "fp8-e5m2"},
      {"fp8:block=row", "fp8:block=row"},
      {"fp8:block=128", "fp8:block=128x128"},
      {"fp8:block=128,rule=rceil", "fp8:block=128x128,rule=rceil"},
      {"fp8:block=96", "fp8"},
      {"fp16:global=row", "fp16"},
      {"bf16", "nvfp4"},
      {"mxint8:block=5x3", "nvfp4:element=int4,scale=bf16"}};
  const std::int64_t depth = GENERATE(5, 1101);
  for (const auto& [a_scheme, b_scheme] : pairs) {
    const QuantizedTensor a = sample(a_scheme, 19, depth, 1);
    const QuantizedTensor b = sample(b_scheme, 131, depth, 2);
    const std::vector<double> expected = looped_product(dequantize(a), dequantize(b), depth);
    // Dequantizing drops the error that lies in a transform's padding, and the product keeps it.
    const bool padded = storage_of(a_scheme, a.shape).cols != depth;
    for (const Accumulation model : {blackwell, blackwell_mma_sync, hopper, fp32, exact}) {
      if (!can_multiply(model, a_scheme, b_scheme)) continue;
      CAPTURE(a_scheme.name(), b_scheme.name(), accumulation_name(model), depth);
      const double tolerance = padded ? 0.05 : model == hopper ? 3e-3 : 5e-6;
      CHECK(relative_error(gemm(a, b, {model}).values, expected) < tolerance);
    }
  }
}

TEST_CASE("exact is the rounded sum wherever a double holds the sum") {
  const std::vector<float> values = normal_values(12 * 2100, 5);
  for (const char* scheme : {"mxfp8", "nvfp4:global=none", "mxint8"}) {
    const QuantizedTensor a = quantize(TensorView(values, {12, 2100}), scheme);
    const std::vector<double> sums = looped_product(dequantize(a), dequantize(a), 2100);
    CHECK_THAT(difference(gemm(a, a, {exact}).values, std::vector<float>(sums.begin(), sums.end())),
               is_none());
  }
}

TEST_CASE("the storage of an operand changes no bit") {
  const std::vector<float> values = uneven_values(40 * 72, 3);
  const QuantizedTensor a = quantize(TensorView(values, {40, 72}), "nvfp4:block=16x16,rht=16");
  const Product expected = gemm(a, a);
  QuantizedTensor other = quantize(TensorView(transposed(values, 40, 72), {72, 40}),
                                   "nvfp4:block=16x16,rht=16,axis=col");
  for (const ScaleLayout layout :
       {ScaleLayout::linear, ScaleLayout::swizzled_128x4, ScaleLayout::swizzled_8x4}) {
    set_scale_layout(other, layout);
    CHECK_THAT(difference(gemm(other, other).values, expected.values), is_none());
  }

  QuantizedTensor odd = sample("nvfp4", 1, 7);
  const Product clean = gemm(odd, odd);
  odd.codes.back() |= 0x70;
  CHECK_THAT(difference(gemm(odd, odd).values, clean.values), is_none());
}

TEST_CASE("Blackwell reads FP32 block scales that are powers of two as E8M0") {
  QuantizedTensor blockwise = sample("fp8:block=128,rule=rceil", 9, 512);
  const QuantizedTensor mx = sample("mxfp8:block=128,rule=rceil", 9, 512);
  REQUIRE(blockwise.codes == mx.codes);
  CHECK_THAT(difference(gemm(blockwise, blockwise).values, gemm(mx, mx).values), is_none());
  blockwise.scales[0] = 1;
  CHECK_THROWS_WITH(gemm(blockwise, mx), contains("not the power of two"));
}

TEST_CASE("alpha, c and the bias follow the sum, each with a rounding of its own") {
  QuantizedTensor a = sample("nvfp4", 5, 128, 1);
  QuantizedTensor b = sample("nvfp4:rule=4over6-mse", 6, 128, 2);
  const std::vector<float> c = normal_values(30, 3);
  const std::vector<float> bias = normal_values(6, 4);
  const std::vector<float> c_by_columns = transposed(c, 5, 6);
  Epilogue epilogue{TensorView(std::as_bytes(std::span(c_by_columns)), DType::f32, {5, 6}, {1, 5}),
                    TensorView(bias, {6})};
  const Product sums = gemm(from_bytes("nvfp4", a.shape, a.codes, a.scales),
                            from_bytes("nvfp4", b.shape, b.codes, b.scales));
  const auto check_alpha = [&](float alpha) {
    std::vector<float> expected(30);
    for (int i = 0; i < 30; ++i) expected[i] = (alpha * sums.values[i] + c[i]) + bias[i % 6];
    CHECK_THAT(difference(gemm(a, b, {}, epilogue).values, expected), is_none());
    const std::vector<double> roughly(expected.begin(), expected.end());
    CHECK(relative_error(gemm(a, b, {exact}, epilogue).values, roughly) < 1e-6);
  };
  check_alpha((a.amax[0] * b.amax[0]) * static_cast<float>(1 / (36.0 * 448 * 256)));
  a.amax[0] = b.amax[0] = 1e20F;  // Their product overflows.
  check_alpha(a.tensor_scale[0] * b.tensor_scale[0]);
  b.amax.clear();
  check_alpha(a.tensor_scale[0] * b.tensor_scale[0]);
  b.tensor_scale.clear();
  check_alpha(a.tensor_scale[0]);
  epilogue.alpha = 0.3F;
  check_alpha(0.3F);
}

TEST_CASE("empty products") {
  const std::vector<float> c = {1, -2, 3, -4, 5, -6};
  for (const Accumulation model : {blackwell, fp32, exact}) {
    for (const char* scheme : {"nvfp4", "nvfp4:global=row", "mxfp8", "fp8", "fp8:block=row"}) {
      const Product no_rows = gemm(sample(scheme, 0, 40), sample(scheme, 3, 40), {model});
      CHECK((no_rows.rows == 0 && no_rows.cols == 3 && no_rows.values.empty()));
      const Product no_depth =
          gemm(sample(scheme, 2, 0), sample(scheme, 3, 0), {model, 3}, {TensorView(c, {2, 3})});
      CHECK_THAT(difference(no_depth.values, c), is_none());
    }
  }
  const QuantizedTensor tall{"nvfp4", {std::int64_t{1} << 40, 0}};
  CHECK(gemm(tall, sample("nvfp4", 0, 0)).values.empty());
  CHECK_THROWS_AS(gemm(tall, tall), InputError);
}

TEST_CASE("each group is a product of its own") {
  const std::vector a = {sample("nvfp4", 7, 64, 1), sample("nvfp4", 0, 64),
                         sample("nvfp4", 2, 96, 2)};
  std::vector b = {sample("nvfp4", 5, 64, 3), sample("nvfp4", 5, 64, 4), sample("nvfp4", 5, 96, 5)};
  const std::vector<Epilogue> epilogues = {{.alpha = 2}, {}, {}};
  std::vector<double> shares;
  const std::vector<Product> products = grouped_gemm(
      a, b, {}, epilogues, {.progress = [&](double share) { shares.push_back(share); }});
  REQUIRE(products.size() == 3);
  for (int group = 0; group < 3; ++group) {
    CHECK_THAT(difference(products[group].values,
                          plain_gemm(a[group], b[group], {}, epilogues[group]).values),
               is_none());
  }
  CHECK((std::ranges::is_sorted(shares) && shares.back() == 1));
  CHECK_THROWS_WITH(grouped_gemm(a, std::span(b).first(2)),
                    contains("a has 3 groups, and b has 2"));
  CHECK_THROWS_WITH(grouped_gemm(a, b, {}, std::span(epilogues).first(1)), contains("1 epilogues"));
  std::swap(b[1], b[2]);
  CHECK_THROWS_WITH(grouped_gemm(a, b), contains("group 1: cannot multiply"));
}

TEST_CASE("a model refuses what its hardware lacks, and no model means fp32 then") {
  for (const auto& [a, b] : {std::pair{"nvfp4", "mxfp4"},
                             {"nvfp4", "fp8"},
                             {"nvfp4:block=8", "nvfp4"},
                             {"nvfp4:scale=ue5m3", "nvfp4:scale=ue5m3"},
                             {"mxfp8:block=16", "mxfp8"},
                             {"mxint8", "mxint8"},
                             {"fp8:block=128", "mxfp8"},
                             {"bf16", "fp16"}}) {
    CAPTURE(a, b);
    CHECK_THROWS_WITH(gemm(sample(a, 2, 32), sample(b, 2, 32), {blackwell}), contains("'fp32'"));
    const Product product = gemm(sample(a, 2, 32), sample(b, 2, 32));
    CHECK(product.accumulation == fp32);
    CHECK_THAT(product.note, contains("'fp32' was used"));
  }
  CHECK_FALSE(can_multiply(hopper, "nvfp4", "nvfp4"));
  CHECK_FALSE(can_multiply(hopper, "mxfp8", "mxfp8"));
  const Product product = gemm(sample("mxfp4", 2, 32), sample("mxfp8", 2, 32));
  CHECK((product.accumulation == blackwell && product.note.empty()));

  CHECK(parse_accumulation("Blackwell-MMA-sync") == blackwell_mma_sync);
  CHECK(accumulation_name(exact) == "exact");
  CHECK_THROWS_WITH(parse_accumulation("hoper"), contains("did you mean 'hopper'"));
}

TEST_CASE("errors name both operands") {
  const auto refused = [](const QuantizedTensor& a, const QuantizedTensor& b,
                          const std::string& cause, const GemmSettings& settings = {},
                          const Epilogue& epilogue = {}) {
    CHECK_THROWS_WITH(gemm(a, b, settings, epilogue),
                      contains("a ([2, 30] as '" + a.scheme.name()) &&
                          contains("as '" + b.scheme.name() + "'):") && contains(cause));
  };
  const QuantizedTensor a = sample("nvfp4:rht=16", 2, 30);
  const std::vector<float> six(6);
  refused(a, sample("nvfp4:rht=16", 3, 32), "K is 30 in a and 32 in b");
  refused(a, sample("nvfp4", 3, 30), "only a has a Hadamard transform");
  refused(sample("nvfp4", 2, 30), a, "only b has a Hadamard transform");
  refused(a, sample("nvfp4:rht=32", 3, 30), "sizes 16 and 32");
  refused(a, sample("nvfp4:rht=16,signs=1", 3, 30), "different signs");
  refused(a, a, "the product is [2, 2], and c is [2, 3]", {}, {TensorView(six, {2, 3})});
  refused(a, a, "the bias must be [2], and is [6]", {}, {.bias = TensorView(six, {6})});
  refused(a, a, "takes 64 values of K a step", {.promote_every = 32});
  CHECK_THROWS_AS(gemm(a, a, {.split_k = 0}), InputError);
  CHECK_THROWS_AS(gemm(a, a, {.promote_every = -64}), InputError);
  CHECK_THROWS_AS(gemm(a, a, {.output = DType::f16}), InputError);
  QuantizedTensor broken = a;
  broken.scales.pop_back();
  CHECK_THROWS_WITH(gemm(a, broken), contains("operand b:"));
}

TEST_CASE("the caller's rounding mode changes no bit") {
  const QuantizedTensor a = sample("nvfp4:global=row", 9, 200);
  for (const Accumulation model : {blackwell, fp32, exact}) {
    const Product expected = gemm(a, a, {model, 2});
    std::fesetround(FE_UPWARD);
    const Product found = gemm(a, a, {model, 2});
    const int mode_afterwards = std::fegetround();
    std::fesetround(FE_TONEAREST);
    CHECK(mode_afterwards == FE_UPWARD);
    CHECK_THAT(difference(found.values, expected.values), is_none());
  }
}

}  // namespace
}  // namespace fp4lab::test
