#include <algorithm>
#include <cmath>

#include "report/html/charts.hpp"
#include "report/html/comparison.hpp"
#include "report/html/pages.hpp"
#include "report/html/standings.hpp"
#include "report/html/tables.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

using Summaries = std::vector<detail::RecipeSummary>;

/// By y, the one product that every layer has.
Standings standings_of(const LayerAnalysis& analysis) {
  Standings standings;
  const std::vector<Operand> operands = detail::compared_operands(analysis.recipes, 0);
  for (std::size_t r = 0; r < analysis.recipes.size(); ++r) {
    detail::FiniteMean decibels;
    double bits = 0;
    double outputs = 0;
    for (std::size_t i = 0; i < analysis.layers.size(); ++i) {
      const LayerError& error = analysis.errors[r][i];
      const Shape sizes = {error.rows, analysis.layers[i].inputs, analysis.layers[i].outputs};
      decibels.add(error.y.stats.sqnr_db());
      const double own = detail::operand_bits(analysis.recipes[r], operands, sizes);
      if (!std::isfinite(own)) continue;
      bits += own * static_cast<double>(sizes[0] * sizes[2]);
      outputs += static_cast<double>(sizes[0] * sizes[2]);
    }
    standings.push_back({analysis.recipes[r].name(), bits / outputs, decibels.value()});
  }
  detail::mark_pareto_front(standings);
  return standings;
}

/// One for each product that some layer has.
std::vector<Comparison> comparisons_of(const LayerAnalysis& analysis, const Order& recipes) {
  std::vector<Comparison> comparisons;
  for (std::size_t product = 0; product < kProductNames.size(); ++product) {
    Comparison comparison = {.noun = "layer",
                             .measure = fmt::format("SQNR of {}", kProductNames[product].title),
                             .labels = analysis.labelling.columns,
                             .all_columns = analysis.recipes.size()};
    for (const std::size_t r : recipes) comparison.columns.push_back(analysis.recipes[r].name());
    for (std::size_t i = 0; i < analysis.layers.size(); ++i) {
      if (detail::product_of(analysis.errors[0][i], product) == nullptr) continue;
      ComparedLine& line = comparison.lines.emplace_back(
          ComparedLine{analysis.layers[i].name, {}, analysis.layers[i].labels});
      for (const std::size_t r : recipes) {
        line.sqnr_db.push_back(detail::product_of(analysis.errors[r][i], product)->stats.sqnr_db());
      }
    }
    if (!comparison.lines.empty()) comparisons.push_back(std::move(comparison));
  }
  return comparisons;
}

const std::vector<Column>& figure_columns() {
  static const std::vector<Column> columns = {
      {"y dB"}, {"dx dB"}, {"dW dB"}, {"w mismatch"}, {"dW/noise"}};
  return columns;
}

Row with_figures(Row row, const detail::RecipeSummary& summary) {
  for (const auto& product : summary.products) row.push_back(text::fixed(product.sqnr_db));
  row.insert(row.end(), {text::percent(summary.weight_mismatch),
                         text::fixed(summary.lowest_gradient_to_noise)});
  return row;
}

Markup recipes_table(const LayerAnalysis& analysis, const Summaries& summaries) {
  Table rows = {Keys::whole, {{"recipe", Align::left}}};
  std::ranges::copy(figure_columns(), std::back_inserter(rows.columns));
  for (std::size_t r = 0; r < summaries.size(); ++r) {
    rows.rows.push_back(with_figures({analysis.recipes[r].name()}, summaries[r]));
  }
  return table(rows);
}

Markup results_table(const LayerAnalysis& analysis) {
  const std::size_t recipes = analysis.recipes.size();
  const auto error = [&](std::size_t i) { return &analysis.errors[i % recipes][i / recipes]; };
  const Order order = worst_first(analysis.layers.size() * recipes, [&](std::size_t i) {
    return find_measure("sqnr")->badness(error(i)->y.stats);
  });
  Table rows = {Keys::whole, {{"layer", Align::left}, {"recipe", Align::left}}};
  const LabelNames& labels = analysis.labelling.columns;
  for (const std::string& name : labels) rows.columns.push_back({name});
  std::ranges::copy(figure_columns(), std::back_inserter(rows.columns));
  for (const std::size_t i : std::span(order).first(std::min(order.size(), kMostRows))) {
    const LayerOutline& layer = analysis.layers[i / recipes];
    Row row = {layer.name, analysis.recipes[i % recipes].name()};
    for (const std::string& name : labels) {
      row.push_back(layer.labels.contains(name) ? layer.labels.at(name) : "-");
    }
    rows.rows.push_back(with_figures(row, detail::summarize({error(i), 1}, {error(i), 1})));
  }
  return table(rows, order.size());
}

Markup sources_chart(const LayerAnalysis& analysis, const Summaries& summaries,
                     const Order& recipes) {
  std::vector<Bar> bars;
  for (const std::size_t r : recipes) {
    for (std::size_t p = 0; p < kProductNames.size(); ++p) {
      const ProductNames& names = kProductNames[p];
      const ErrorSources& sources = summaries[r].products[p].sources;
      if (std::isnan(sources.left)) continue;
      Bar bar = {fmt::format("{}, {}", analysis.recipes[r].name(), names.title), {}};
      for (const std::string_view operand : {"x", "w", "dy"}) {
        bar.parts.push_back(operand == names.left    ? 100 * sources.left
                            : operand == names.right ? 100 * sources.right
                                                     : 0);
      }
      bar.parts.insert(bar.parts.end(), {100 * sources.interaction, 100 * sources.accumulation});
      bars.push_back(std::move(bar));
    }
  }
  return bar_chart(bars, {"x", "w", "dy", "both", "accumulation"}, "Share of the squared error, %");
}

Markup gains_chart(const LayerAnalysis& analysis, const Summaries& summaries,
                   const Order& recipes) {
  std::vector<Bar> bars;
  for (const std::size_t r : recipes) {
    for (std::size_t p = 0; r > 0 && p < kProductNames.size(); ++p) {
      const detail::Interval& gain = summaries[r].products[p].gain_db;
      if (std::isnan(gain.mean)) continue;
      bars.push_back({fmt::format("{}, {}", analysis.recipes[r].name(), kProductNames[p].title),
                      {gain.mean},
                      text::with_sign(gain.mean),
                      {gain.low, gain.high}});
    }
  }
  return bar_chart(bars, {}, "Gain in SQNR, dB");
}

std::string noise_sentence(const LayerAnalysis& analysis, const Summaries& summaries) {
  for (std::size_t r = 0; r < summaries.size(); ++r) {
    if (summaries[r].layers_below_critical == 0) continue;
    return fmt::format(" Under {}, on these rows, dW is noisy enough to stall training in {}.",
                       analysis.recipes[r].name(),
                       fitted(noisy_layers(analysis, r), 3 * kChartWidth));
  }
  return "";
}

}  // namespace

std::string layer_page(const LayerAnalysis& analysis, std::string_view subject) {
  Summaries summaries;
  for (const auto& errors : analysis.errors) {
    summaries.push_back(detail::summarize(errors, analysis.errors.front()));
  }
  const Standings standings = standings_of(analysis);
  const Order recipes = featured(standings, kMostColumns);
  const std::vector<Comparison> products = comparisons_of(analysis, recipes);
  const std::string noise = noise_sentence(analysis, summaries);
  Document page = {
      fmt::format("fp4lab layer: {}", subject),
      fmt::format("For the outputs y of {}, {}.{}",
                  text::counted(std::ssize(analysis.layers),
                                analysis.labelling.columns.empty() ? "layer" : "recording"),
                  standings_clause(standings, "recipe"),
                  noise.empty() ? worst_sentence(products.front()) : noise)};
  std::vector<std::string> remarks = analysis.failures;
  for (const Orphan& orphan : analysis.orphans)
    remarks.push_back(orphan.place + ": " + orphan.reason);
  page.add({"Left out", "", bullets(remarks)});
  page.add(
      {"Recipes",
       "Mean SQNR of the output and of the two gradients, against unquantized products. The "
       "mismatch is between the weights that the two passes see. dW/noise is the lowest of "
       "any layer, and training stalls below 1.73; it grows with the batch. Stochastic "
       "rounding lowers SQNR to remove bias, so SQNR alone does not rank recipes for training.",
       recipes_table(analysis, summaries)});
  page.add(pareto_section(standings, "as a mean over the layers' outputs y"));
  page.add(
      {"Against the first recipe",
       fmt::format("Each product against the same under {}.{}", analysis.recipes[0].name(),
                   analysis.settings.draws > 1 ? " Whiskers are 95% intervals over the seeds."
                                               : " This is one seed; --seeds 8 adds intervals."),
       gains_chart(analysis, summaries, recipes)});
  Markup maps;
  for (const Comparison& product : products) {
    const Markup map = heat_map(product);
    if (!map.empty()) maps += markup("<h3>{}</h3>\n{}", product.measure, map);
  }
  page.add({"Layers by recipes", heat_map_note(products.front()), maps});
  page.add(steps_section(products));
  page.add(depth_section(products));
  page.add({"Where the error comes from",
            "What is left if only that operand is quantized. 'Both' is their interaction, which "
            "may be negative.",
            sources_chart(analysis, summaries, recipes)});
  page.add({"Every result", "The lowest SQNR of y first.", results_table(analysis)});
  return render(page);
}

}  // namespace fp4lab::report::html
