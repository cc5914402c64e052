#include "report/plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

constexpr std::array kGpus = {kGb200, kGb300};
constexpr std::array kRankingNames = {"damage", "damage_per_work", "ends"};

bool is_kept(const PlannedLayer& planned) {
  return planned.layer.selected && planned.precision == Precision::bf16;
}

std::string precision_name(Precision precision, const Recipe& recipe) {
  if (precision == Precision::recipe) return recipe.name();
  return precision == Precision::fp8 ? "fp8" : "bf16";
}

double total_work(const PrecisionPlan& plan) {
  return plan.fp4_work + plan.fp8_work + plan.bf16_work;
}

io::JsonObject footprint_record(const Footprint& bytes) {
  return {{"bf16", bytes.bf16}, {"fp8", bytes.fp8}, {"planned", bytes.planned}};
}

std::string damage_caption(DamageMeasure measure) {
  constexpr std::array<std::string_view, 5> kCaptions = {
      "the mean relative squared error of their products", "the relative squared error of y",
      "the relative squared error of dx", "the relative squared error of dW",
      "the variance that Fprop adds to the loss, over their work"};
  return std::string(kCaptions.at(static_cast<std::size_t>(measure)));
}

Table ranking_table(const PrecisionPlan& plan) {
  Table table = {Keys::names,
                 {{"layer", Align::left}, {"shape"}, {"damage"}, {"work"}, {"plan", Align::left}}};
  for (const PlannedLayer& planned : plan.layers) {
    const LinearLayer& layer = planned.layer;
    if (!layer.selected) continue;
    table.rows.push_back({layer.name, fmt::format("{}x{}", layer.outputs, layer.inputs),
                          text::scientific(layer.damage), text::percent(planned.share),
                          is_kept(planned) ? "keep in BF16" : ""});
  }
  return table;
}

std::string groups_text(const PlanContext& context, const Page& page) {
  if (context.groups.empty()) return "";
  const LabelNames& by = context.labelling.by;
  const LabelColumn keys = label_column(labels_of(context.groups), by);
  Table table = {Keys::names, {{keys.title, Align::left}, {"recordings"}, {"damage"}}};
  for (const Pooled& group : context.groups) {
    table.rows.push_back({keys.cells[table.rows.size()], text::with_commas(group.recordings),
                          text::scientific(group.damage)});
  }
  return paragraph(fmt::format("Mean damage by {}", fmt::join(by, " and ")), page) +
         render(std::move(table), page) + '\n';
}

io::JsonArray group_records(const PlanContext& context) {
  io::JsonArray records;
  for (const Pooled& group : context.groups) {
    records.emplace_back(with_labels({{"recordings", group.recordings}, {"damage", group.damage}},
                                     group.labels, context.labelling.by));
  }
  return records;
}

/// A config's layers are alike in every block, so each kind gets one row.
Table kinds_table(const PrecisionPlan& plan, const PlanContext& context) {
  const auto kind_of = [](const LinearLayer& layer) {
    return layer.name.substr(layer.name.find('.', layer.name.find('.') + 1) + 1);
  };
  Table table = {
      Keys::whole,
      {{"layer", Align::left}, {"shape"}, {"blocks"}, {"work"}, {"recipe"}, {"FP8"}, {"BF16"}}};
  for (const LinearLayer& layer : context.model.layers) {
    const std::string kind = kind_of(layer);
    if (std::ranges::any_of(table.rows, [&](const Row& row) { return row[0] == kind; })) continue;
    std::array<std::int64_t, 3> counts = {};
    double share = 0;
    for (const PlannedLayer& planned : plan.layers) {
      if (kind_of(planned.layer) != kind) continue;
      ++counts.at(static_cast<std::size_t>(planned.precision));
      share += planned.share;
    }
    const std::string experts =
        layer.stored > 1 ? fmt::format("{}/{} of ", layer.active, layer.stored) : "";
    Row row = {kind, fmt::format("{}{}x{}", experts, layer.outputs, layer.inputs),
               std::to_string(counts[0] + counts[1] + counts[2]), text::percent(share)};
    for (const std::int64_t count : counts) row.push_back(std::to_string(count));
    table.rows.push_back(std::move(row));
  }
  return table;
}

std::string_view purpose_text(const PlanContext& context) {
  if (context.settings.ranking == Ranking::ends) {
    return " Without every layer's dy, the recording does not show which layers matter, so these "
           "are the first and the last. Record a backward pass for a better plan.";
  }
  const bool forward =
      context.measure == DamageMeasure::y || context.measure == DamageMeasure::loss;
  return forward ? " That counts only the error of the forward pass." : "";
}

/// The least budget under which a layer is kept; infinite if there is none.
double least_budget(const PrecisionPlan& plan, const PlanContext& context) {
  std::map<std::string_view, double> shares;
  for (const PlannedLayer& planned : plan.layers) shares[planned.fused] += planned.share;
  if (!context.measure) return shares[plan.layers.front().fused];
  double least = INFINITY;
  for (const PlannedLayer& planned : plan.layers) {
    if (planned.layer.damage > 0) least = std::min(least, shares[planned.fused]);
  }
  return least;
}

std::string choice_text(const PrecisionPlan& plan, const PlanContext& context) {
  const std::int64_t kept = std::ranges::count_if(plan.layers, is_kept);
  const std::string budget = text::percent(context.settings.budget);
  if (kept == 0) {
    if (context.settings.budget == 0) return "With a budget of 0%, no layer is kept in BF16.";
    const double least = least_budget(plan, context);
    if (std::isinf(least)) return "No layer is damaged, so none is kept in BF16.";
    return fmt::format(
        "No layer is kept in BF16: the smallest choice takes {} of the work, and --budget is {}.",
        text::percent(least), budget);
  }
  const std::string share = fmt::format("{} of the linear layers' work, within a budget of {}",
                                        text::percent(plan.kept_share), budget);
  if (context.measure) {
    return fmt::format("Keep {} in BF16: {}.{}", text::counted(kept, "layer"), share,
                       purpose_text(context));
  }
  return fmt::format(
      "Keep the last {} in BF16, from {} on: {}. A config shows no damage, so this follows "
      "NVIDIA's advice to keep the end of the model.",
      text::counted(kept, "selected layer"), plan.layers[kept - 1].layer.name, share);
}

bool has_other_weights(const PrecisionPlan& plan) {
  return plan.weights.bf16 > plan.linear_weights.bf16;
}

std::string bits_text(const PrecisionPlan& plan) {
  const std::string whole =
      fmt::format(", and {} in the whole model", text::fixed(plan.weights.bits_per_value()));
  return fmt::format("Bits per weight: {} in the linear layers{}.",
                     text::fixed(plan.linear_weights.bits_per_value()),
                     has_other_weights(plan) ? whole : "");
}

std::string unselected_text(const PrecisionPlan& plan, const PlanContext& context) {
  const std::int64_t count = std::ranges::count_if(
      plan.layers, [](const PlannedLayer& planned) { return !planned.layer.selected; });
  if (count == 0) return "";
  return fmt::format(" Outside the selection, {} will run in {}.", text::counted(count, "layer"),
                     context.settings.unselected == Precision::fp8 ? "FP8" : "BF16");
}

}  // namespace

PlanWording plan_wording(const PrecisionPlan& plan, const PlanContext& context) {
  const double total = total_work(plan);
  const std::string counted_work =
      !context.measure && context.sequence > 0
          ? fmt::format("It counts the linear layers, the head, and attention over {} tokens",
                        text::with_commas(context.sequence))
      : !context.measure ? "It counts the linear layers and the head (--sequence adds attention)"
                         : "It counts the recorded layers alone";
  const auto ceiling_on = [&plan](const GpuRates& gpu) {
    const double ceiling = speedup_ceiling(plan, gpu);
    return fmt::format("{}{} on {}", text::fixed(ceiling), std::isnan(ceiling) ? "" : "x",
                       gpu.name);
  };
  const std::string& recipe = plan.recipe.name();
  return {context.settings.ranking == Ranking::ends
              ? fmt::format("Layers under {}, from both ends inward, with {}", recipe,
                            damage_caption(*context.measure))
          : context.measure
              ? fmt::format("Layers under {}, worst first by {}", recipe,
                            damage_caption(*context.measure))
              : fmt::format("Linear layers, and how many run in {}, FP8 and BF16", recipe),
          choice_text(plan, context) + unselected_text(plan, context), bits_text(plan),
          fmt::format("Ceiling on the speed-up over FP8: {}, {}", ceiling_on(kGb200),
                      ceiling_on(kGb300)),
          fmt::format("{}: {} of the multiply-adds in FP4, {} in FP8 and {} in BF16, all "
                      "at peak rates, with no time for anything else.",
                      counted_work, text::percent(plan.fp4_work / total),
                      text::percent(plan.fp8_work / total), text::percent(plan.bf16_work / total))};
}

Table memory_table(const PrecisionPlan& plan) {
  constexpr double kMostBytes = 9e18;
  Table table = {
      Keys::whole,
      {{"memory", Align::left}, {"BF16"}, {"FP8"}, {"plan"}, {"saved vs BF16"}, {"vs FP8"}}};
  for (const auto& [name, bytes] : {std::pair("the whole model", plan.weights),
                                    std::pair("linear weights, one copy", plan.linear_weights),
                                    std::pair("x kept for Wgrad, a token", plan.inputs)}) {
    Row& row = table.rows.emplace_back(Row{name});
    for (const double size : {bytes.bf16, bytes.fp8, bytes.planned}) {
      row.push_back(text::byte_size(std::llround(std::min(size, kMostBytes))));
    }
    for (const double other : {bytes.bf16, bytes.fp8}) {
      row.push_back(text::percent(1 - bytes.planned / other));
    }
  }
  if (!has_other_weights(plan)) table.rows.erase(table.rows.begin());
  return table;
}

Table layers_table(const PrecisionPlan& plan, const PlanContext& context) {
  return context.measure ? ranking_table(plan) : kinds_table(plan, context);
}

Records plan_records(const PrecisionPlan& plan, const PlanContext& context) {
  std::vector<io::JsonObject> results;
  io::JsonArray kept;
  for (const PlannedLayer& planned : plan.layers) {
    const LinearLayer& layer = planned.layer;
    if (planned.precision == Precision::bf16) kept.emplace_back(layer.name);
    const auto found = context.layers.find(layer.name);
    const Pooled pooled = found == context.layers.end() ? Pooled() : found->second;
    io::JsonObject record = {
        {"source", context.source},
        {"layer", layer.name},
        {"rank", layer.selected ? io::Json(std::ssize(results) + 1) : io::Json()},
        {"inputs", layer.inputs},
        {"outputs", layer.outputs},
        {"stored", layer.stored},
        {"active", layer.active},
        {"work_share", planned.share},
        {"damage", layer.damage},
        {"recordings", pooled.recordings},
        {"fused", planned.fused},
        {"selected", layer.selected},
        {"kept", is_kept(planned)},
        {"recipe", precision_name(planned.precision, plan.recipe)}};
    results.push_back(with_labels(std::move(record), pooled.labels, context.labelling.columns));
  }
  io::JsonObject ceilings;
  for (const GpuRates& gpu : kGpus) ceilings.emplace_back(gpu.name, speedup_ceiling(plan, gpu));
  const std::vector<std::string>& assumptions = context.model.assumptions;
  return records_of(
      std::move(results),
      {{"recipe", plan.recipe.name()},
       {"damage", context.measure ? io::Json(context.measure_name) : io::Json()},
       {"ranking", context.measure
                       ? kRankingNames.at(static_cast<std::size_t>(context.settings.ranking))
                       : "last"},
       {"budget", context.settings.budget},
       {"kept_share", plan.kept_share},
       {"keep_in_bf16", std::move(kept)},
       {"sequence", context.sequence},
       {"multiply_adds_per_token", io::JsonObject{{"fp4", plan.fp4_work},
                                                  {"fp8", plan.fp8_work},
                                                  {"bf16", plan.bf16_work},
                                                  {"head", context.model.head_work},
                                                  {"attention", context.model.attention_work}}},
       {"weight_bytes", footprint_record(plan.weights)},
       {"linear_weight_bytes", footprint_record(plan.linear_weights)},
       {"bits_per_weight", plan.linear_weights.bits_per_value()},
       {"model_bits_per_weight", plan.weights.bits_per_value()},
       {"input_bytes_per_token", footprint_record(plan.inputs)},
       {"speedup_ceiling", std::move(ceilings)},
       {"assumptions", io::JsonArray(assumptions.begin(), assumptions.end())},
       {"groups", group_records(context)},
       {"orphans", orphan_records(context.orphans)},
       {"errors", io::JsonArray(context.failures.begin(), context.failures.end())}});
}

std::string plan_text(const PrecisionPlan& plan, const PlanContext& context, const Page& page) {
  const PlanWording words = plan_wording(plan, context);
  std::string text =
      paragraph(words.layers, page) + render(layers_table(plan, context), page) + '\n';
  text += groups_text(context, page);
  for (const std::string& assumption : context.model.assumptions)
    text += paragraph(assumption, page);
  return text + paragraph(words.choice, page) + '\n' + render(memory_table(plan), page) +
         paragraph(words.bits, page) + '\n' + paragraph(words.ceiling, page) +
         paragraph(words.work, page);
}

}  // namespace fp4lab::report
