#include "fp4lab/plan.hpp"

#include <cmath>

#include "fp4lab/error.hpp"
#include "io/fixtures.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kLlama8B = R"("model_type": "llama", "hidden_size": 4096,
  "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
  "num_key_value_heads": 8, "vocab_size": 128256)";

ModelShape sized(const std::string& members, std::int64_t sequence = 0) {
  const Folder folder;
  return read_model_config(folder.write("config.json", "{" + members + "}"), sequence);
}

template <class Count = std::int64_t>
double weights_in(const ModelShape& model, Count LinearLayer::*copies = &LinearLayer::stored) {
  double count = 0;
  for (const LinearLayer& layer : model.layers)
    count += static_cast<double>(layer.inputs * layer.outputs) * static_cast<double>(layer.*copies);
  return count;
}

Names kept(const PrecisionPlan& plan) {
  Names names;
  for (const PlannedLayer& planned : plan.layers) {
    if (planned.precision == Precision::bf16) names.push_back(planned.layer.name);
  }
  return names;
}

TEST_CASE("a plan keeps the worst layers that fit the budget") {
  ModelShape model = {{{.name = "a", .inputs = 16, .outputs = 16, .damage = 3},
                       {.name = "b", .inputs = 16, .outputs = 96, .damage = 4},
                       {.name = "c", .inputs = 16, .outputs = 32, .damage = 5},
                       {.name = "d", .inputs = 16, .outputs = 16, .damage = 0}}};
  const auto kept_for = [&](double budget) {
    return kept(plan_precision(model, "te_nvfp4", {budget}));
  };
  CHECK(kept_for(0).empty());
  CHECK(kept_for(0.3) == Names{"c", "a"});
  CHECK(kept_for(0.8) == Names{"c", "b"});
  CHECK(kept_for(1) == Names{"c", "b", "a"});
  CHECK_THROWS_AS(kept_for(15), InputError);

  // With 30% in BF16: 1 / (0.7 / 2 + 0.3 * 2) on GB200, and 1 / (0.7 / 3 + 0.3 * 2) on GB300.
  const PrecisionPlan plan = plan_precision(model, "te_nvfp4", {0.3});
  CHECK_THAT(speedup_ceiling(plan, kGb200), WithinRel(1 / 0.95, 1e-12));
  CHECK_THAT(speedup_ceiling(plan, kGb300), WithinRel(1.2, 1e-12));
  // Seven tiles of 256 codes and a scale, two tensor scales, and 768 BF16 values.
  CHECK(plan.weights.planned == 7 * (128 + 1) + 2 * 4 + 768 * 2);
  CHECK(plan.weights.bf16 == 2560 * 2);
  CHECK_THAT(plan.inputs.planned, WithinAbs(2 * 16 * 4.5 / 8 + 2 * 16 * 2, 0.01));

  for (LinearLayer& layer : model.layers) layer.damage = kUndefined;
  CHECK(kept_for(0.5) == Names{"d", "c"});
}

TEST_CASE("a ranking may count the work, or only the places") {
  ModelShape model = {{{.name = "a", .inputs = 16, .outputs = 16, .damage = 3},
                       {.name = "b", .inputs = 16, .outputs = 32, .damage = 5},
                       {.name = "c", .inputs = 16, .outputs = 16, .damage = 4},
                       {.name = "d", .inputs = 16, .outputs = 16, .damage = 1}}};
  const auto kept_by = [&](Ranking ranking) {
    return kept(plan_precision(model, "te_nvfp4", {.budget = 0.4, .ranking = ranking}));
  };
  CHECK(kept_by(Ranking::damage) == Names{"b"});
  CHECK(kept_by(Ranking::damage_per_work) == Names{"c", "a"});
  CHECK(kept_by(Ranking::ends) == Names{"d", "a"});
  model.layers[2].damage = INFINITY;
  CHECK(kept_by(Ranking::ends) == Names{"c", "d"});
}

TEST_CASE("layers that runtimes fuse are kept together or not at all") {
  const ModelShape model = {{{.name = "q_proj", .inputs = 16, .outputs = 16, .damage = 0},
                             {.name = "k_proj", .inputs = 16, .outputs = 16, .damage = 0},
                             {.name = "v_proj", .inputs = 16, .outputs = 16, .damage = 9},
                             {.name = "o_proj", .inputs = 16, .outputs = 16, .damage = 1}}};
  CHECK(kept(plan_precision(model, "te_nvfp4", {0.5})) == Names{"o_proj"});
  CHECK(kept(plan_precision(model, "te_nvfp4", {0.75})) == Names{"v_proj", "k_proj", "q_proj"});
  // The down projection is 0.84% of the work, and gate and up are as much again each.
  CHECK(kept(plan_precision(sized(kLlama8B), "te_nvfp4", {0.02})) ==
        Names{"layers.31.mlp.down_proj"});
}

TEST_CASE("the size is the whole model's") {
  const PrecisionPlan plan = plan_precision(sized(kLlama8B), "all=mxfp4", {0});
  const double linear = weights_in(sized(kLlama8B));
  CHECK(plan.weights.bf16 == 2 * 8'030'261'248);
  CHECK(plan.weights.planned == linear * 4.25 / 8 + 2 * (8'030'261'248 - linear));
  CHECK(plan.linear_weights.bits_per_value() == 4.25);
  const ModelShape tied = sized(std::string(kLlama8B) + R"(, "tie_word_embeddings": true)");
  CHECK(tied.other_weights == (128256 + 65) * 4096);
}

TEST_CASE("the ceiling follows the instruction that multiplies each product's operands") {
  const ModelShape model = {{{"a", 64, 64}}};
  const auto ceiling = [&](const Recipe& recipe) {
    return speedup_ceiling(plan_precision(model, recipe, {0}), kGb200);
  };
  CHECK_THAT(ceiling("te_nvfp4"), WithinRel(2.0, 1e-12));
  CHECK_THAT(ceiling("mxfp8"), WithinRel(1.0, 1e-12));
  CHECK_THAT(ceiling("w=nvfp4"), WithinRel(0.5, 1e-12));
  CHECK_THAT(ceiling("te_nvfp4:backward=bf16"), WithinRel(3 / (0.5 + 2 + 2), 1e-12));
  CHECK_THAT(ceiling("mxfp4"), WithinRel(2.0, 1e-12));
  CHECK_THAT(ceiling("fp8_blockwise"), WithinRel(1.0, 1e-12));
  CHECK_THAT(ceiling("all=mxfp8,w=mxfp4"), WithinRel(1.0, 1e-12));
  CHECK_THAT(ceiling("te_nvfp4:dgrad.w.block=16x1"), WithinRel(3 / (0.5 + 2 + 0.5), 1e-12));
  // No instruction takes these, however narrow they are.
  for (const char* recipe :
       {"nf4", "nvfp4:element=int4", "nvfp4:element=e3m0", "nvfp4:block=8", "nvfp4:scale=fp32",
        "mxfp8:block=16", "fp8:element=e3m4", "nvfp4,x=mxfp4,dy=bf16"}) {
    CAPTURE(recipe);
    CHECK_THAT(ceiling(Recipe(std::string("all=") + recipe)), WithinRel(0.5, 1e-12));
  }
  CHECK(std::isnan(speedup_ceiling(plan_precision({}, "fp8"), kGb200)));
}

TEST_CASE("damage is the relative squared error, and infinite after a NaN") {
  LayerError error = {.y = {{.signal = 100, .squared_error = 1}}, .loss_variance = 7};
  CHECK(layer_damage(error, DamageMeasure::products) == 0.01);
  CHECK(std::isnan(layer_damage(error, DamageMeasure::dw)));
  error.dx = ProductError{};
  error.dw = ProductError{{.signal = 10, .squared_error = 2}};
  CHECK_THAT(layer_damage(error, DamageMeasure::products), WithinRel(0.07, 1e-12));
  CHECK(layer_damage(error, DamageMeasure::loss) == 7);
  error.dw->stats.non_finite = 1;
  CHECK(std::isinf(layer_damage(error, DamageMeasure::products)));
}

TEST_CASE("configs give the published numbers of parameters") {
  const ModelShape llama = sized(kLlama8B);
  CHECK(weights_in(llama) + 2 * llama.head_work + 65 * 4096 == 8'030'261'248);  // 65 norms
  CHECK(llama.assumptions.empty());

  const ModelShape gpt2 = sized(R"("model_type": "gpt2", "n_embd": 768, "n_layer": 12,
    "n_head": 12, "n_inner": null, "vocab_size": 50257)");
  const double positions_biases_and_norms = 768 * (1024 + 12 * 13 + 2);
  CHECK(weights_in(gpt2) + gpt2.head_work + positions_biases_and_norms == 124'439'808);

  const ModelShape mixtral = sized(R"("model_type": "mixtral", "hidden_size": 4096,
    "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
    "num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2, "vocab_size": 32000)");
  CHECK_THAT(weights_in(mixtral) + 2 * mixtral.head_work, WithinRel(46.7e9, 0.002));
  CHECK_THAT(weights_in(mixtral, &LinearLayer::active) + 2 * mixtral.head_work,
             WithinRel(12.9e9, 0.004));

  const ModelShape deepseek = sized(R"("model_type": "deepseek_v3", "hidden_size": 7168,
    "intermediate_size": 18432, "moe_intermediate_size": 2048, "num_hidden_layers": 61,
    "num_attention_heads": 128, "n_routed_experts": 256, "n_shared_experts": 1,
    "num_experts_per_tok": 8, "first_k_dense_replace": 3, "kv_lora_rank": 512, "q_lora_rank": 1536,
    "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128, "vocab_size": 129280)");
  CHECK_THAT(weights_in(deepseek) + 2 * deepseek.head_work, WithinRel(671e9, 0.001));
  CHECK_THAT(weights_in(deepseek, &LinearLayer::active) + deepseek.head_work,
             WithinAbs(37e9, 0.5e9));

  const std::string nested = std::string(R"("hidden_size": 7, "text_config": {)") + kLlama8B + "}";
  CHECK(weights_in(sized(nested)) == weights_in(llama));
}

TEST_CASE("the ceiling of Llama 3 8B with its MLPs in FP4") {
  ModelShape model = sized(kLlama8B, 8192);
  for (LinearLayer& layer : model.layers)
    layer.selected = layer.name.find("mlp") != layer.name.npos;
  // Times per token, with an FP8 multiply-add as the unit.
  const double mlp = 32.0 * 3 * 4096 * 14336;
  const double projections = 32.0 * 4096 * (4096 + 1024 + 1024 + 4096);
  const double in_bf16 = 2 * (4096.0 * 128256 + 32.0 * 2 * 4096 * 8193 / 2);
  const double baseline = mlp + projections + in_bf16;
  CHECK_THAT(speedup_ceiling(plan_precision(model, "te_nvfp4", {0}), kGb300),
             WithinRel(baseline / (mlp / 3 + projections + in_bf16), 1e-12));
  CHECK_THAT(speedup_ceiling(plan_precision(model, "te_nvfp4", {0, Precision::bf16}), kGb200),
             WithinRel(baseline / (mlp / 2 + 2 * projections + in_bf16), 1e-12));
}

TEST_CASE("sliding windows shorten attention, and an unknown model states its assumption") {
  const std::string small = R"("model_type": "new", "hidden_size": 8, "num_attention_heads": 2,
    "num_hidden_layers": 2, "intermediate_size": 4, "vocab_size": 9, "sliding_window": 2, )";
  const ModelShape mixed = sized(
      small + R"("hidden_act": "silu", "layer_types": ["sliding_attention", "full_attention"])", 4);
  CHECK(mixed.attention_work == 2 * 8 * ((1 + 2 + 2 + 2) + (1 + 2 + 3 + 4)) / 4.0);
  CHECK(mixed.layers.size() == 14);
  CHECK_THAT(mixed.assumptions.at(0), contains("a gate"));
  const ModelShape full = sized(small + R"("hidden_act": "relu", "use_sliding_window": false)", 4);
  CHECK(full.attention_work == 2 * 8 * 2 * (1 + 2 + 3 + 4) / 4.0);
  CHECK(full.layers.size() == 12);
}

TEST_CASE("each family says in its own way which blocks attend locally") {
  const auto keys_seen = [](const std::string& members) {
    const std::string sizes = R"(, "hidden_size": 1, "num_attention_heads": 1, "hidden_act": "silu",
      "num_hidden_layers": 12, "intermediate_size": 4, "sliding_window": 2)";
    return sized(members + sizes, 5).attention_work / 2 * 5;
  };
  const auto expect = [&](const std::string& members, int local_blocks, int local_keys = 9) {
    CHECK_THAT(keys_seen(members),
               WithinRel(local_blocks * local_keys + (12.0 - local_blocks) * 15, 1e-12));
  };
  expect(R"("model_type": "mistral")", 12);
  expect(R"("model_type": "gemma3_text")", 10);
  expect(R"("model_type": "cohere2")", 9);
  expect(R"("model_type": "qwen2", "max_window_layers": 7)", 5);
  expect(R"("sliding_window_pattern": "LLG")", 8);
  expect(R"("model_type": "llama4_text", "attention_chunk_size": 2)", 9, 1 + 2 + 1 + 2 + 1);
}

TEST_CASE("a config that cannot be sized is refused with the key") {
  const auto with = [](const std::string& first) { return sized(first + "," + kLlama8B); };
  CHECK_THROWS_WITH(sized(R"("n_embd": 8)"),
                    contains("config.json") && contains("num_attention_heads"));
  CHECK_THROWS_WITH(with(R"("hidden_size": "4096")"), contains("'hidden_size' is \"4096\""));
  CHECK_THROWS_WITH(with(R"("num_hidden_layers": -1)"), contains("'num_hidden_layers' is -1"));
  CHECK_THROWS_WITH(with(R"("num_attention_heads": 0)"), contains("is 0"));
  CHECK_THROWS_WITH(with(R"("num_attention_heads": 7)"), contains("head_dim"));
  CHECK_THROWS_WITH(with(R"("is_encoder_decoder": true)"), contains("an encoder"));
  CHECK_THROWS_WITH(with(R"("model_type": "roberta")"), contains("no causal decoder"));
  CHECK_THROWS_WITH(with(R"("mamba_d_state": 16)"), contains("'mamba_d_state'"));
  CHECK_THROWS_WITH(with(R"("layer_types": ["linear_attention"])"), contains("linear_attention"));
  CHECK_THROWS_WITH(with(R"("num_experts": 8)"), contains("num_experts_per_tok"));
  CHECK_THROWS_WITH(with(R"("expert_count": 8)"), contains("'expert_count'"));
  CHECK_THROWS_WITH(with(R"("model_type": "new")"), contains("has a gate"));
  CHECK_THROWS_WITH(sized("hidden_size: 8"), contains("not valid JSON"));
}

}  // namespace
}  // namespace fp4lab::test
