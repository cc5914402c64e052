#include "report/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "cli/flags.hpp"
#include "cli/gemm_flags.hpp"
#include "cli/inputs.hpp"
#include "cli/outputs.hpp"
#include "cli/recipes.hpp"
#include "cli/recording.hpp"
#include "fp4lab/error.hpp"
#include "io/readers.hpp"

namespace fp4lab::cli {
namespace {

namespace fs = std::filesystem;

constexpr Flag kModel = {"PATH", "",
                         "Recorded layers, as for 'layer'; or a Hugging Face config.json, or its "
                         "folder",
                         Occurs::required};
constexpr Flag kRecipe = recipe_flag("The recipe; by default te_nvfp4", Occurs::optional);
constexpr Flag kScheme =
    scheme_flag("In place of a recipe, the scheme of every operand", Occurs::optional);
constexpr Flag kBudget = {
    "--budget", "SHARE",
    "How much of the linear layers' multiply-adds to keep in BF16; by default 15%"};
constexpr Flag kMlpOnly = {"--mlp-only", "", "Apply the recipe to the MLPs alone"};
constexpr Flag kLayers = {kTensors.name, "GLOB",
                          "Apply the recipe only to the layers that match; may be repeated",
                          Occurs::repeated};
constexpr Flag kOthers = {
    "--others", "FORMAT",
    "What the layers outside that selection run in: fp8 (the default) or bf16"};
constexpr Flag kSequence = {"--sequence", "N",
                            "For a config: count the attention products of N tokens"};
constexpr Flag kDamage = {"--damage", "NAME",
                          "For a recording: rank by the relative error of y, dx or dw, by their "
                          "mean (products, the default), or by the noise added to the loss (loss)"};

double budget(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.one(kBudget);
  if (!text) return PlanSettings().budget;
  char* end = nullptr;
  const double number = std::strtod(text->c_str(), &end);
  const std::string_view unit = end;
  const double share = unit == "%" ? number / 100 : number;
  if (end != text->c_str() && (unit.empty() || unit == "%") && share >= 0 && share <= 1)
    return share;
  throw InputError(
      fmt::format("--budget takes a share such as 15% or 0.15, up to 100%, not '{}'", *text));
}

Recipe one_recipe(const Arguments& arguments) {
  const std::vector<Recipe> recipes = chosen_recipes(arguments);
  if (recipes.size() > 1) {
    throw SchemeError(fmt::format("'plan' takes one recipe, not a sweep of {}", recipes.size()));
  }
  return recipes.empty() ? Recipe("te_nvfp4") : recipes.front();
}

/// Nothing if the path is to be read as a recording.
std::optional<fs::path> config_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    if (path.string().ends_with(".index.json") || path.extension() == ".safetensors") return {};
    const bool is_config =
        fs::is_regular_file(path, ignored) && io::recognise(path) == io::Recognition::other;
    return is_config ? std::optional(path) : std::nullopt;
  }
  fs::path config = path / "config.json";
  if (!fs::exists(config, ignored)) return std::nullopt;
  try {
    if (holds_recording(Checkpoint(path))) return std::nullopt;
  } catch (const InputError&) {
    return config;  // the weights are absent or in another format, and are not needed
  }
  return config;
}

void refuse_flags(const Arguments& arguments, std::initializer_list<Flag> flags,
                  std::string_view reason) {
  for (const Flag& flag : flags) {
    if (arguments.has(flag)) throw InputError(fmt::format("{} {}", flag.name, reason));
  }
}

void select_layers(ModelShape& model, const Arguments& arguments) {
  std::vector<std::string> names;
  for (const LinearLayer& layer : model.layers) names.push_back(layer.name);
  const std::vector<bool> matches = selected_by_name(names, arguments);
  for (std::size_t i = 0; i < names.size(); ++i) {
    model.layers[i].selected = matches[i] && (!arguments.has(kMlpOnly) || is_mlp_layer(names[i]));
  }
  if (std::ranges::none_of(model.layers, &LinearLayer::selected)) {
    throw InputError("--mlp-only: no selected layer is named like an MLP's; use --tensors instead");
  }
}

/// A layer with fewer rows than others, such as an expert, does that much less work per token.
ModelShape recorded_shape(const Recording& recording) {
  std::int64_t tokens = 1;
  for (const RecordedLayer& layer : recording.layers) tokens = std::max(tokens, layer.outline.rows);
  ModelShape model;
  for (const RecordedLayer& layer : recording.layers) {
    const auto& [name, rows, inputs, outputs] = layer.outline;
    model.layers.push_back(
        {name, inputs, outputs, 1, static_cast<double>(rows) / static_cast<double>(tokens)});
  }
  if (std::ranges::any_of(model.layers,
                          [](const LinearLayer& layer) { return layer.active < 1; })) {
    model.assumptions.push_back(fmt::format(
        "The layers have different numbers of rows, so work is weighted by rows, of {} tokens.",
        tokens));
  }
  return model;
}

ModelShape measured_model(Recording recording, const Recipe& recipe, const Arguments& arguments,
                          report::PlanContext& context) {
  const std::initializer_list<std::string_view> names = {"products", "y", "dx", "dw", "loss"};
  auto measure = static_cast<DamageMeasure>(choice_value(arguments, kDamage, names).value_or(0));
  ModelShape model = recorded_shape(recording);
  select_layers(model, arguments);
  std::vector<RecordedLayer> selected;
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    if (!model.layers[i].selected) continue;
    const RecordedLayer& layer = selected.emplace_back(recording.layers[i]);
    if (layer.has_dy || measure == DamageMeasure::products || measure == DamageMeasure::y) continue;
    throw InputError(fmt::format("--damage {} needs '{}dy', which was not recorded",
                                 *arguments.one(kDamage), layer.prefix));
  }
  const auto with_dy = std::ranges::count_if(selected, &RecordedLayer::has_dy);
  if (measure == DamageMeasure::products && with_dy > 0 && with_dy < std::ssize(selected)) {
    measure = DamageMeasure::y;
    model.assumptions.emplace_back("Some layers have no dy, so all are ranked by y alone.");
  }
  recording.layers = std::move(selected);
  LayerSettings settings = layer_settings(arguments);
  settings.sources = false;
  const report::LayerAnalysis analysis =
      analyze_recording(recording, {recipe}, settings, thread_count(arguments));
  auto error = analysis.errors.front().begin();
  for (LinearLayer& layer : model.layers) {
    if (layer.selected) layer.damage = layer_damage(*error++, measure);
  }
  context.measure = measure;
  context.measure_name = std::data(names)[static_cast<std::size_t>(measure)];
  return model;
}

int run(const Arguments& arguments) {
  constexpr std::int64_t kLongestSequence = 1 << 30;
  const Recipe recipe = one_recipe(arguments);
  const bool others_in_bf16 = choice_value(arguments, kOthers, {"fp8", "bf16"}) == 1;
  if (!arguments.has(kMlpOnly) && !arguments.has(kLayers)) {
    refuse_flags(arguments, {kOthers},
                 "needs --mlp-only or --tensors, which leave some layers out");
  }
  const std::string& path = arguments.operands.front();
  report::PlanContext context = {
      .source = path,
      .settings = {budget(arguments), others_in_bf16 ? Precision::bf16 : Precision::fp8},
      .sequence = integer_value(arguments, kSequence, 1, kLongestSequence).value_or(0)};
  const std::optional<fs::path> config = config_file(path);
  const Inputs inputs = config ? Inputs{.files = {*config}} : open_whole(path);
  Outputs outputs(arguments, inputs.files);

  if (config) {
    refuse_flags(arguments, {kDamage, kRows, kSeeds, kSeed, kAccumulate},
                 "needs recorded layers, and a config has only their sizes");
    context.model = read_model_config(*config, context.sequence);
    select_layers(context.model, arguments);
  } else {
    refuse_flags(arguments, {kSequence}, "needs a config.json, since a recording has no attention");
    context.model = measured_model(find_layers(inputs.checkpoints.front(), arguments), recipe,
                                   arguments, context);
  }
  const PrecisionPlan plan = plan_precision(context.model, recipe, context.settings);
  outputs.write([&] { return report::plan_records(plan, context); },
                [&](const auto& page) { return report::plan_text(plan, context, page); });
  return kSuccess;
}

}  // namespace

Command plan_command() {
  return {"plan",
          "Choose the layers to keep in BF16, with the memory saved and a ceiling on the speed-up",
          kModel,
          {kRecipe, kScheme, kXScheme, kWScheme, kDyScheme, kBudget, kMlpOnly, kLayers, kOthers,
           kSequence, kDamage, kRows, kSeeds, kSeed, kAccumulate, kJson, kCsv, kThreads},
          {"plan run.safetensors --budget 15%", "plan run.safetensors --damage loss --rows 512",
           "plan config.json --mlp-only --budget 0 --sequence 8192"},
          run};
}

}  // namespace fp4lab::cli
