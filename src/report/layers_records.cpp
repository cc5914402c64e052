#include <cmath>

#include "analysis/layers/summary.hpp"
#include "report/layers.hpp"
#include "report/products.hpp"

namespace fp4lab::report {
namespace {

using io::Json;
using io::JsonObject;

JsonObject sources_record(const ErrorSources& sources, const ProductNames& names) {
  return {{std::string(names.left), sources.left},
          {std::string(names.right), sources.right},
          {"accumulation", sources.accumulation},
          {"interaction", sources.interaction}};
}

JsonObject interval_record(const detail::Interval& interval) {
  return {{"mean", interval.mean}, {"low", interval.low}, {"high", interval.high}};
}

/// A missing product has the same keys, all null, so that CSV has the same columns in each row.
JsonObject product_record(const ProductError* found, const ProductError* baseline,
                          const ProductNames& names) {
  const ProductError none;
  const ProductError& product = found != nullptr ? *found : none;
  const auto if_found = [found](const Json& value) { return found != nullptr ? value : Json(); };
  const std::vector<double>& draws = product.sqnr_db_by_draw;
  JsonObject record = output_error_record(product.stats);
  record.insert(
      record.end(),
      {{"systematic_share", product.systematic_share},
       {"sources", sources_record(product.sources, names)},
       {"gain_db",
        interval_record(found != nullptr ? detail::paired_interval(draws, baseline->sqnr_db_by_draw)
                                         : detail::Interval{})},
       {"sqnr_db_by_seed", io::JsonArray(draws.begin(), draws.end())},
       {"non_finite", if_found(product.stats.non_finite)},
       {"accumulate", if_found(accumulation_name(product.accumulation))}});
  return record;
}

JsonObject layer_record(const LayerAnalysis& analysis, std::size_t layer, std::size_t recipe) {
  const LayerOutline& outline = analysis.layers[layer];
  const LayerError& error = analysis.errors[recipe][layer];
  const double ratio = error.gradient_to_noise;
  JsonObject record = {
      {"source", outline.source},
      {"layer", outline.name},
      {"recipe", analysis.recipes[recipe].name()},
      {"rows", error.rows},
      {"recorded_rows", outline.rows},
      {"parts", outline.parts},
      {"inputs", outline.inputs},
      {"outputs", outline.outputs},
      {"weight_mismatch", error.weight_mismatch},
      {"gradient_to_noise", ratio},
      {"below_threshold",
       std::isnan(ratio) ? Json() : Json(ratio < detail::kCriticalGradientToNoise)},
      {"loss_variance", error.loss_variance}};
  for (std::size_t i = 0; i < kProductNames.size(); ++i) {
    record.emplace_back(
        kProductNames[i].key,
        product_record(detail::product_of(error, i),
                       detail::product_of(analysis.errors.front()[layer], i), kProductNames[i]));
  }
  return with_labels(std::move(record), outline.labels, analysis.labelling.columns);
}

JsonObject summary_record(const Recipe& recipe, const detail::RecipeSummary& summary) {
  JsonObject record = {{"recipe", recipe.name()},
                       {"weight_mismatch", summary.weight_mismatch},
                       {"lowest_gradient_to_noise", summary.lowest_gradient_to_noise},
                       {"rows_of_lowest", summary.rows_of_lowest},
                       {"layers_below_threshold", summary.layers_below_critical}};
  for (std::size_t i = 0; i < kProductNames.size(); ++i) {
    const detail::ProductSummary& product = summary.products[i];
    record.emplace_back(kProductNames[i].key,
                        JsonObject{{"layers", product.layers},
                                   {"sqnr_db", product.sqnr_db},
                                   {"shrink", product.shrink},
                                   {"systematic_share", product.systematic_share},
                                   {"sources", sources_record(product.sources, kProductNames[i])},
                                   {"gain_db", interval_record(product.gain_db)},
                                   {"layers_better", product.layers_better},
                                   {"layers_worse", product.layers_worse}});
  }
  return record;
}

io::JsonArray group_records(const LayerAnalysis& analysis) {
  const LabelNames& by = analysis.labelling.by;
  io::JsonArray records;
  for (const LabelGroup& group : label_groups(labels_of(analysis.layers), by)) {
    for (std::size_t i = 0; i < analysis.recipes.size(); ++i) {
      records.emplace_back(
          with_labels(summary_record(analysis.recipes[i], summarize_group(analysis, group, i)),
                      group.labels, by));
    }
  }
  return records;
}

}  // namespace

detail::RecipeSummary summarize_group(const LayerAnalysis& analysis, const LabelGroup& group,
                                      std::size_t recipe) {
  std::vector<LayerError> errors;
  std::vector<LayerError> baseline;
  for (const std::size_t member : group.members) {
    errors.push_back(analysis.errors[recipe][member]);
    baseline.push_back(analysis.errors.front()[member]);
  }
  return detail::summarize(errors, baseline);
}

Records layer_records(const LayerAnalysis& analysis) {
  const std::size_t recipes = analysis.recipes.size();
  io::JsonArray summaries;
  for (std::size_t i = 0; i < recipes; ++i) {
    summaries.emplace_back(summary_record(
        analysis.recipes[i], detail::summarize(analysis.errors[i], analysis.errors.front())));
  }
  const auto list = [](const auto& texts) { return io::JsonArray(texts.begin(), texts.end()); };
  const PassSettings& pass = analysis.settings.pass;
  return {analysis.layers.size() * recipes,
          [&analysis, recipes](std::size_t i) {
            return layer_record(analysis, i / recipes, i % recipes);
          },
          {{"summary", std::move(summaries)},
           {"groups", group_records(analysis)},
           {"baseline", analysis.recipes.front().name()},
           {"seed", static_cast<std::int64_t>(pass.draw.seed)},
           {"seeds", analysis.settings.draws},
           {"split_k", pass.gemm.split_k},
           {"promote_every", pass.gemm.promote_every},
           {"output_type", dtype_name(pass.gemm.output)},
           {"threshold", detail::kCriticalGradientToNoise},
           {"sum_wgrad", list(analysis.summed)},
           {"orphans", orphan_records(analysis.orphans)},
           {"errors", list(analysis.failures)}}};
}

}  // namespace fp4lab::report
