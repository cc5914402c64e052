#include <algorithm>
#include <cmath>

#include "io/stored_type.hpp"
#include "report/html/charts.hpp"
#include "report/html/comparison.hpp"
#include "report/html/pages.hpp"
#include "report/html/standings.hpp"
#include "report/html/svg.hpp"
#include "report/html/tables.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

using Names = std::vector<std::string>;

Standings standings_of(const Analysis& analysis) {
  const std::vector<double> means = mean_sqnrs(analysis);
  Standings standings;
  for (const ErrorStats& total : totals(analysis)) {
    standings.push_back({analysis.schemes[standings.size()].name(), total.bits_per_value(),
                         means[standings.size()]});
  }
  detail::mark_pareto_front(standings);
  return standings;
}

Comparison comparison_of(const Analysis& analysis, const Names& names, const Order& schemes) {
  Comparison comparison = {.noun = "tensor",
                           .measure = "SQNR",
                           .labels = analysis.labelling.columns,
                           .all_columns = analysis.schemes.size()};
  for (const std::size_t s : schemes) comparison.columns.push_back(analysis.schemes[s].name());
  for (const TensorResult& tensor : analysis.tensors) {
    ComparedLine line = {names[comparison.lines.size()], {}, tensor.labels};
    for (const std::size_t s : schemes) line.sqnr_db.push_back(tensor.stats[s].sqnr_db());
    comparison.lines.push_back(std::move(line));
  }
  return comparison;
}

Markup totals_table(const Analysis& analysis, const Standings& standings) {
  Table rows = {Keys::whole, {{"scheme", Align::left}, {"Pareto", Align::left}, {"mean SQNR"}}};
  add_measure_columns(rows);
  for (const ErrorStats& total : totals(analysis)) {
    const detail::Standing& standing = standings[rows.rows.size()];
    rows.rows.push_back(with_measures(
        {standing.name, standing.on_front ? "front" : "", text::fixed(standing.sqnr_db)}, total));
  }
  return table(rows);
}

Markup results_table(const Analysis& analysis, const Names& names) {
  const std::size_t schemes = analysis.schemes.size();
  const auto stats = [&](std::size_t i) {
    return analysis.tensors[i / schemes].stats[i % schemes];
  };
  const Measure& sqnr = *find_measure("sqnr");
  const Order order =
      worst_first(names.size() * schemes, [&](std::size_t i) { return sqnr.badness(stats(i)); });
  Table rows = {Keys::whole, {{"tensor", Align::left}, {"shape"}, {"scheme", Align::left}}};
  add_measure_columns(rows);
  for (const std::size_t i : std::span(order).first(std::min(order.size(), kMostRows))) {
    rows.rows.push_back(
        with_measures({names[i / schemes], io::shape_text(analysis.tensors[i / schemes].shape),
                       analysis.schemes[i % schemes].name()},
                      stats(i)));
  }
  return table(rows, order.size());
}

Markup sources_chart(const Analysis& analysis, const Order& schemes,
                     const std::vector<const ErrorDetail*>& details) {
  std::vector<Bar> bars;
  for (const std::size_t s : schemes) bars.push_back({analysis.schemes[s].name(), {0, 0, 0}});
  std::vector<double> errors(schemes.size());
  for (std::size_t i = 0; i < details.size(); ++i) {
    const ErrorDetail& detail = *details[i];
    const double error = detail.block_squared_error;
    if (!(error > 0 && std::isfinite(error))) continue;
    std::vector<double>& parts = bars[i % schemes.size()].parts;
    parts = {parts[0] + error * detail.rounding_share, parts[1] + error * detail.clipping_share,
             parts[2] + error * detail.flushing_share};
    errors[i % schemes.size()] += error;
  }
  for (std::size_t i = 0; i < bars.size(); ++i) {
    for (double& part : bars[i].parts) part *= 100 / errors[i];
  }
  return bar_chart(bars, {"rounding", "clipping", "flushed to zero"},
                   "Share of the squared error, %");
}

/// `details` runs through the schemes, once for each tensor.
Markup code_charts(const Analysis& analysis, const Order& schemes,
                   const std::vector<const ErrorDetail*>& details) {
  Markup charts;
  for (std::size_t s = 0; s < schemes.size(); ++s) {
    std::map<float, double> counts;
    double all = 0;
    for (std::size_t i = s; i < details.size(); i += schemes.size()) {
      for (const CodeUse& use : details[i]->code_use) {
        if (!std::isfinite(use.value)) continue;
        counts[std::abs(use.value)] += static_cast<double>(use.count);
        all += static_cast<double>(use.count);
      }
    }
    if (all == 0) continue;
    Names labels;
    std::vector<double> heights;
    for (const auto& [magnitude, count] : counts) {
      labels.push_back(fmt::format("{:.3g}", magnitude));
      heights.push_back(100 * count / all);
    }
    charts += column_chart(analysis.schemes[schemes[s]].name(), labels, heights,
                           "Magnitude of the code", "Share of values, %");
  }
  return charts.empty() ? charts : markup("<div class=abreast>{}</div>\n", charts);
}

std::string close_up_name(const CloseUp& close_up, const Names& names) {
  return fitted(names[close_up.tensor], kChartWidth) +
         (close_up.rows == 0 ? ""
                             : fmt::format(", its first {} rows by themselves", close_up.rows));
}

void add_detail_sections(Document& page, const Analysis& analysis, const Names& names,
                         const std::vector<CloseUp>& close_ups, Order schemes) {
  std::vector<const ErrorDetail*> details;
  std::string basis = "Over all tensors.";
  for (const TensorResult& tensor : analysis.tensors) {
    if (tensor.details.empty()) break;
    for (const std::size_t s : schemes) details.push_back(&tensor.details[s]);
  }
  if (details.empty()) {
    if (close_ups.empty()) return;
    schemes = close_ups[0].schemes;
    for (const ErrorDetail& detail : close_ups[0].details) details.push_back(&detail);
    basis = fmt::format("For {}{}", close_up_name(close_ups[0], names),
                        names.size() > 1 ? "; --detail takes all tensors." : ".");
  }
  page.add({"Where the error comes from",
            basis + " Clipped values lie beyond the largest code, and flushed ones become zero.",
            sources_chart(analysis, schemes, details)});
  page.add({"Code use", basis + " A code that is seldom used is precision thrown away.",
            code_charts(analysis, schemes, details)});
}

Markup error_maps(const Analysis& analysis, const Names& names, const CloseUp& close_up) {
  constexpr double kWidestRange = 48;
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const detail::CellMap& map : close_up.maps) {
    for (const double cell : map.cells) {
      if (!std::isfinite(cell)) continue;
      low = std::min(low, cell);
      high = std::max(high, cell);
    }
  }
  if (low > high) return {};
  const double top = std::ceil(high);
  const double range = std::clamp(4 * std::ceil((top - low) / 4), 4.0, kWidestRange);
  const ColourScale colours = {"Error in dB; yellow is most", top - range, top};
  Markup pictures;
  for (std::size_t i = 0; i < close_up.maps.size(); ++i) {
    const detail::CellMap& map = close_up.maps[i];
    pictures +=
        cell_picture(fmt::format("{}, cells of {}x{}", analysis.schemes[close_up.schemes[i]].name(),
                                 map.cell.rows, map.cell.cols),
                     map, colours, close_up.maps.size() == 1 ? kChartWidth : 316);
  }
  return markup("<h3>{}</h3>\n<div class=abreast>{}</div>\n", close_up_name(close_up, names),
                pictures);
}

Names remarks(const Analysis& analysis) {
  Names items = analysis.errors;
  std::ranges::copy(analysis_notes(analysis), std::back_inserter(items));
  std::map<std::string, Names> by_reason;
  for (const Skipped& skipped : analysis.skipped)
    by_reason[skipped.choice.reason].push_back(skipped.name);
  for (const auto& [reason, names] : by_reason) {
    items.push_back(
        fmt::format("Skipped {}{}: {}", names[0],
                    names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "", reason));
  }
  return items;
}

}  // namespace

std::vector<CloseUp> choose_close_ups(const Analysis& analysis) {
  constexpr std::size_t kTensors = 2;
  constexpr std::size_t kSchemes = 3;
  const Order schemes = featured(standings_of(analysis), kSchemes);
  const Measure& sqnr = *find_measure("sqnr");
  const auto badness = [&](std::size_t i) {
    double worst = -HUGE_VAL;
    for (const std::size_t s : schemes)
      worst = std::max(worst, sqnr.badness(analysis.tensors[i].stats[s]));
    return worst;
  };
  Order order = worst_first(analysis.tensors.size(), badness);
  std::erase_if(order, [&](std::size_t i) { return badness(i) == -HUGE_VAL; });
  // A bias or a norm makes a poor picture.
  std::stable_partition(order.begin(), order.end(),
                        [&](std::size_t i) { return analysis.tensors[i].shape.size() > 1; });
  std::vector<CloseUp> close_ups;
  for (const std::size_t i : std::span(order).first(std::min(order.size(), kTensors))) {
    close_ups.push_back({i, schemes});
  }
  return close_ups;
}

std::string analysis_page(const Analysis& analysis, const std::vector<CloseUp>& close_ups,
                          std::string_view subject) {
  const Names names = tensor_labels(analysis.tensors);
  const Standings standings = standings_of(analysis);
  const Order schemes = featured(standings, kMostColumns);
  const Comparison comparison = comparison_of(analysis, names, schemes);
  Document page = {fmt::format("fp4lab analyze: {}", subject),
                   fmt::format("On {}, {}.{}", text::counted(std::ssize(names), "tensor"),
                               standings_clause(standings, "scheme"), worst_sentence(comparison))};
  page.add({"Left out, or worth knowing", "", bullets(remarks(analysis))});
  page.add(pareto_section(standings, "the mean over the tensors"));
  page.add({"Totals",
            "SQNR is in dB, and but for its mean every figure is pooled over all values. Shrink is "
            "the pull toward zero, and flushed and clipped are shares of "
            "the values.",
            totals_table(analysis, standings)});
  page.add({"Tensors by schemes", heat_map_note(comparison), heat_map(comparison)});
  page.add(steps_section({comparison}));
  page.add(depth_section({comparison}));
  add_detail_sections(page, analysis, names, close_ups, schemes);
  Markup maps;
  for (const CloseUp& close_up : close_ups) maps += error_maps(analysis, names, close_up);
  page.add({"Error per block",
            fmt::format("{}Each cell's mean squared error, against the mean square of the whole "
                        "tensor. A blank cell has none.",
                        names.size() > 1 ? "The tensors with the lowest SQNR. " : ""),
            maps});
  page.add(each_line_section(comparison));
  if (names.size() > 1)
    page.add({"Every result", "The lowest SQNR first.", results_table(analysis, names)});
  return render(page);
}

}  // namespace fp4lab::report::html
