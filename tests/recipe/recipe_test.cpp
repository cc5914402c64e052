#include "fp4lab/recipe.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "fp4lab/error.hpp"
#include "recipe/matrix.hpp"
#include "recipe/presets.hpp"
#include "recipe/quantized_groups.hpp"
#include "scheme/spec.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using Names = std::vector<std::string>;

constexpr std::array kOperands = {Operand::fprop_x, Operand::fprop_w,  Operand::dgrad_dy,
                                  Operand::dgrad_w, Operand::wgrad_dy, Operand::wgrad_x};

Names schemes_of(const Recipe& recipe) {
  Names names;
  for (const Operand operand : kOperands) names.push_back(recipe.scheme(operand).name());
  return names;
}

Matrix identity(std::int64_t size) {
  Matrix matrix = {size, size, std::vector<float>(size * size)};
  for (std::int64_t i = 0; i < size; ++i) matrix.values[i * size + i] = 1;
  return matrix;
}

TEST_CASE("the presets are the published recipes") {
  CHECK(schemes_of("te_nvfp4") == Names{"nvfp4", "nvfp4:block=16x16", "nvfp4:round=stochastic",
                                        "nvfp4:block=16x16", "nvfp4:round=stochastic,rht=16",
                                        "nvfp4:rht=16"});
  CHECK(schemes_of("mxfp4")[4] == "mxfp4:rule=rceil,round=stochastic,rht=32");
  CHECK(schemes_of("mxfp8") == Names(6, "mxfp8:rule=rceil"));
  CHECK(schemes_of("fp8") == Names{"fp8", "fp8", "fp8-e5m2", "fp8", "fp8-e5m2", "fp8"});
  CHECK(schemes_of("fp8_blockwise")[3] == "fp8:block=128x128,rule=rceil");
  CHECK(detail::recipe_presets().size() == 7);
  for (const detail::RecipePreset& preset : detail::recipe_presets()) {
    const Recipe recipe(preset.name);
    CHECK(recipe.name() == preset.name);
    const SampleLayer layer;
    const Gradients gradients = backward(layer.x.view(), layer.w.view(), layer.dy.view(), recipe);
    CHECK(forward(layer.x.view(), layer.w.view(), recipe).accumulation == Accumulation::blackwell);
    CHECK(gradients.dx->accumulation == Accumulation::blackwell);
    CHECK(gradients.dw->accumulation == Accumulation::blackwell);
  }
}

TEST_CASE("each of the paper's ablations is one change") {
  CHECK(Recipe("te_nvfp4:wgrad.rht=off").name() == "te_nvfp4_no_rht");
  CHECK(schemes_of("te_nvfp4:dy.round=nearest-even") == Names{"nvfp4", "nvfp4:block=16x16", "nvfp4",
                                                              "nvfp4:block=16x16", "nvfp4:rht=16",
                                                              "nvfp4:rht=16"});
  CHECK(schemes_of("te_nvfp4:w.block=16")[3] == "nvfp4");
  CHECK(schemes_of("te_nvfp4:wgrad.rht=128")[5] == "nvfp4:rht=128");
  CHECK(schemes_of("te_nvfp4:fprop.round=stochastic")[0] == "nvfp4:round=stochastic");
  CHECK(schemes_of("te_nvfp4:backward=bf16") ==
        Names{"nvfp4", "nvfp4:block=16x16", "bf16", "bf16", "bf16", "bf16"});
  CHECK(schemes_of("dgrad.w=mxfp4:rule=even,block=16,fprop.x=fp8") ==
        Names{"fp8", "bf16", "bf16", "mxfp4:block=16,rule=even", "bf16", "bf16"});
}

TEST_CASE("a recipe's name is short, and parses back") {
  CHECK(Recipe(" TE_nvfp4 : dgrad.w.block=16, fprop.w.block=16").name() == "te_nvfp4:w.block=16");
  CHECK(Recipe("te_nvfp4:dgrad=bf16,wgrad=bf16").name() == "te_nvfp4:backward=bf16");
  CHECK(Recipe("bf16:x=nvfp4,w=nvfp4,dy=nvfp4").name() == "all=nvfp4");

  const Names changes = {"=nvfp4",
                         "=mxfp8:rule=even,block=16",
                         "=bf16",
                         "=fp8",
                         ".round=stochastic",
                         ".round=nearest-even",
                         ".block=32",
                         ".scale=e8m0",
                         ".rht=off",
                         ".rht=64",
                         ".dialect=modelopt",
                         ".signs=none",
                         ".seed=3",
                         ".element=int4",
                         ".global=none",
                         ".rule=best",
                         ".prescale=3/4",
                         ".scale=none"};
  std::mt19937_64 random(7);
  const auto any = [&random](const auto& items) { return items[random() % items.size()]; };
  int valid = 0;
  for (int i = 0; i < 600; ++i) {
    std::string text = std::string(any(detail::recipe_presets()).name) + ':';
    for (int count = 0; count < 3; ++count) {
      text += any(detail::targets()).name;
      text += any(changes) + ',';
    }
    std::optional<Recipe> recipe;
    try {
      recipe.emplace(text);
    } catch (const SchemeError&) {
      continue;
    }
    ++valid;
    INFO(text << " is " << recipe->name());
    REQUIRE(Recipe(recipe->name()) == *recipe);
    REQUIRE(Recipe(recipe->name()).name() == recipe->name());
  }
  CHECK(valid > 150);
}

TEST_CASE("a bad recipe is refused with the cause") {
  CHECK_THROWS_AS(Recipe(""), SchemeError);
  CHECK_THROWS_WITH(Recipe("te_nvpf4"), contains("did you mean 'te_nvfp4'"));
  CHECK_THROWS_WITH(Recipe("nvfp4"), contains("'all=nvfp4'"));
  CHECK_THROWS_WITH(Recipe("te_nvfp4:wgard.rht=off"), contains("did you mean 'wgrad'"));
  CHECK_THROWS_WITH(Recipe("te_nvfp4:fprop.dy=bf16"), contains("unknown operand 'fprop.dy'"));
  CHECK_THROWS_WITH(Recipe("te_nvfp4:w.axis=col"), contains("sets the axis itself"));
  CHECK_THROWS_WITH(Recipe("te_nvfp4:dgrad=bf16,rht=off"), contains("wgrad.rht"));
  CHECK_THROWS_WITH(Recipe("te_nvfp4:rule=4over6-mse"), contains("dgrad.dy: "));
  CHECK_THROWS_WITH(Recipe("te_nvfp4:wgrad.x.rht=off"),
                    contains("wgrad.dy is nvfp4:round=stochastic,rht=16 and wgrad.x is nvfp4"));
  CHECK_THROWS_WITH(Recipe("te_nvfp4:wgrad.x.signs=none"), contains("Hadamard"));
}

TEST_CASE_METHOD(SampleLayer, "each product sums its operands along the right dimension") {
  const Recipe recipe = "all=nvfp4,w=nvfp4:rule=best,dy=nvfp4:rule=up";
  const Gradients gradients = backward(x.view(), w.view(), dy.view(), recipe);
  const Matrix bias = {1, w.rows, normal_values(w.rows, 4)};
  std::vector<double> y = times(x.rounded("nvfp4"), w.rounded("nvfp4:rule=best"));
  for (std::size_t i = 0; i < y.size(); ++i) y[i] += bias.values[i % bias.values.size()];

  CHECK(relative_distance(forward(x.view(), w.view(), recipe, {}, bias.view()).values, y) < 1e-6);
  CHECK(relative_distance(
            gradients.dx->values,
            times(dy.rounded("nvfp4:rule=up"), w.transpose().rounded("nvfp4:rule=best"))) < 1e-6);
  CHECK(relative_distance(gradients.dw->values, times(dy.transpose().rounded("nvfp4:rule=up"),
                                                      x.transpose().rounded("nvfp4"))) < 1e-6);
}

TEST_CASE_METHOD(SampleLayer, "the Hadamard transform cancels in Wgrad") {
  // FP16 elements leave an error near 2^-12, where a transform left over would give one near 1.
  const std::string size = GENERATE("2", "16", "32", "128");
  const Recipe recipe("all=fp16,wgrad.rht=" + size);
  const Gradients gradients =
      backward(x.view(), w.view(), dy.view(), recipe, {}, WantedGradients::dw);
  CHECK(relative_distance(gradients.dw->values, true_dw()) < 5e-4);
  CHECK(gradients.dw->values != backward(x.view(), w.view(), dy.view(), "all=fp16").dw->values);
}

TEST_CASE("with 2D tiles both passes see the same weights, and with 1D blocks they do not") {
  // Multiplying by the identity reads out the weights that each pass really used.
  const Matrix w = {48, 48, uneven_values(48 * 48, 5)};
  const Matrix one = identity(48);
  const auto passes_agree = [&](const std::string& start) {
    const Recipe recipe(start + "x=bf16,dy=bf16");
    const Product y = forward(one.view(), w.view(), recipe);
    const Product dx = *backward(one.view(), w.view(), one.view(), recipe).dx;
    return transposed(y.values, 48, 48) == std::vector(dx.values.begin(), dx.values.end());
  };
  CHECK(passes_agree("te_nvfp4:"));
  CHECK(passes_agree("mxfp4:"));
  CHECK(passes_agree("fp8_blockwise:"));
  CHECK_FALSE(passes_agree("te_nvfp4:w.block=16,"));
  CHECK_FALSE(passes_agree("mxfp4:w.block=32,"));
}

TEST_CASE("random streams differ by seed, operand, layer and step") {
  const Recipe recipe = "all=nvfp4:round=stochastic";
  const Matrix values = {16, 16, normal_values(256, 6)};
  std::set<std::vector<float>> results;
  for (const Draw& draw : {Draw{0, 0, 0}, Draw{1, 0, 0}, Draw{0, 1, 0}, Draw{0, 0, 1},
                           Draw{0, 1ULL << 60, 0}, Draw{0, 0, 1ULL << 63}}) {
    for (const Operand operand : kOperands) {
      const Scheme scheme = operand_scheme(recipe, operand, draw);
      results.insert(
          values
              .rounded(Scheme("nvfp4:round=stochastic,seed=" + std::to_string(scheme.spec().seed) +
                              ",stream=" + std::to_string(scheme.spec().stream)))
              .values);
    }
  }
  CHECK(results.size() == 36);
  // Random123's known answer for a zero key and counter is 6627e8d5 e169c58d bc57ac4c 9b00dbd8.
  CHECK(operand_scheme(recipe, Operand::fprop_x) ==
        Scheme("nvfp4:round=stochastic,seed=0xe169c58d6627e8d5,stream=0x9b00dbd8bc57ac4c"));
  CHECK(layer_number("foobar") == 0x85944171F73967E8U);  // FNV-1a's published test value
}

TEST_CASE("a pass depends on its draw, and not on threads or on the other gradient") {
  const SampleLayer layer(200, 136, 168);
  const auto pass = [&](std::uint64_t step, WantedGradients wanted, int threads) {
    return backward(layer.x.view(), layer.w.view(), layer.dy.view(), "te_nvfp4", {{.step = step}},
                    wanted, {threads});
  };
  const Gradients both = pass(0, WantedGradients::both, 1);
  CHECK(pass(0, WantedGradients::dx, 3).dx->values == both.dx->values);
  CHECK(pass(0, WantedGradients::dw, 3).dw->values == both.dw->values);
  CHECK_FALSE(pass(0, WantedGradients::dw, 1).dx);
  CHECK(pass(1, WantedGradients::both, 1).dx->values != both.dx->values);
  CHECK(pass(1, WantedGradients::both, 1).dw->values != both.dw->values);
}

TEST_CASE_METHOD(SampleLayer, "gradient descent through te_nvfp4 fits a linear map") {
  const std::vector<double> target = times(x, w);
  Matrix learnt = {w.rows, w.cols, std::vector<float>(w.values.size())};
  for (std::uint64_t step = 0; step < 60; ++step) {
    const PassSettings settings = {{.step = step}};
    const auto residual =
        minus(forward(x.view(), learnt.view(), "te_nvfp4", settings).values, target);
    dy.values.assign(residual.begin(), residual.end());
    const Product dw = *backward(x.view(), learnt.view(), dy.view(), "te_nvfp4", settings).dw;
    for (std::size_t i = 0; i < dw.values.size(); ++i) learnt.values[i] -= 0.003F * dw.values[i];
  }
  CHECK(relative_distance(times(x, learnt), target) < 0.2);  // from 1
}

TEST_CASE_METHOD(SampleLayer, "errors of a pass name both operands") {
  CHECK_THROWS_WITH(forward(x.view(), dy.view(), "fp8"),
                    contains("x is [40, 72] and w is [40, 24]"));
  CHECK_THROWS_WITH(forward(x.view(), w.transpose().view(), "fp8"), contains("transposed"));
  CHECK_THROWS_WITH(backward(x.view(), w.view(), x.view(), "fp8"),
                    contains("dy is [40, 72] and w is [24, 72]"));
  CHECK_THROWS_WITH(backward(w.view(), w.view(), dy.view(), "fp8"),
                    contains("dy is [40, 24] and x is [24, 72]"));
  CHECK_THROWS_WITH(
      forward(x.view(), w.view(), "te_nvfp4", {.gemm = {Accumulation::hopper}}),
      contains("fprop.x in nvfp4 by fprop.w in nvfp4:block=16x16") && contains("fp32"));
}

TEST_CASE("groups that are cut from codes decode to their rows of the whole") {
  const Matrix whole = {40, 35, uneven_values(40 * 35, 8)};
  const Groups groups = {{0, 16, 16, 32, 40, 40}, {16, 0, 5, 8, 0}};
  for (const Scheme scheme : {"nvfp4", "nvfp4:block=16x16,rht=16", "nvfp4:global=row", "fp8",
                              "fp8:block=row", "fp16:global=row", "mxfp8", "bf16"}) {
    INFO(scheme.name());
    const std::vector<float> values = whole.rounded(scheme).values;
    const auto parts = detail::split_quantized(quantize(whole.view(), scheme), groups);
    REQUIRE(parts.size() == 5);
    for (std::size_t g = 0; g < parts.size(); ++g) {
      const auto rows =
          std::span(values).subspan(groups.offsets[g] * 35, groups.valid_rows[g] * 35);
      CHECK(std::ranges::equal(dequantize(parts[g]), rows));
    }
  }
  CHECK_THROWS_WITH(
      detail::split_quantized(quantize(whole.view(), "nvfp4:block=16x16"), {{0, 8, 40}}),
      contains("inside a block"));
}

}  // namespace
}  // namespace fp4lab::test
