#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "analysis/layers/summary.hpp"
#include "report/layers.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

using detail::ProductSummary;
using detail::RecipeSummary;

constexpr std::size_t kFewRecipes = 4;     // beyond which only --detail lists every layer
constexpr std::size_t kLongestLabel = 16;  // beyond which recipes go by number

/// A row of the tables: a recipe over all layers, or one layer under one recipe.
struct Line {
  std::string label;
  RecipeSummary summary;
};

using Lines = std::vector<Line>;

bool has_gradients(const Lines& lines) {
  return std::ranges::any_of(lines,
                             [](const Line& line) { return line.summary.products[1].layers > 0; });
}

std::string whole_percent(double share) {
  if (std::isnan(share)) return "-";
  return share > 0 && share < 0.005 ? "<1%" : fmt::format("{}%", std::lround(100 * share));
}

Table error_table(const Lines& lines, Keys keys) {
  const bool gradients = has_gradients(lines);
  Table table = {keys, {{keys == Keys::names ? "layer" : "recipe", Align::left}, {"y dB"}}};
  if (gradients) table.columns.insert(table.columns.end(), {{"dx dB"}, {"dW dB"}});
  table.columns.push_back({"w mismatch"});
  if (gradients) table.columns.insert(table.columns.end(), {{"dW/noise"}, {"rows"}});
  for (const auto& [label, summary] : lines) {
    Row& row = table.rows.emplace_back(Row{label});
    for (const ProductSummary& product : std::span(summary.products).first(gradients ? 3 : 1)) {
      row.push_back(text::fixed(product.sqnr_db));
    }
    row.push_back(text::percent(summary.weight_mismatch));
    if (!gradients) continue;
    const double ratio = summary.lowest_gradient_to_noise;
    row.push_back((summary.layers_below_critical > 0 ? "! " : "") + text::fixed(ratio));
    row.push_back(std::isnan(ratio) ? "-" : text::with_commas(summary.rows_of_lowest));
  }
  return table;
}

/// A row for each product of each line, labelled with both, and filled by `cells`.
template <class Cells>
Table product_table(const Lines& lines, Keys keys, std::vector<Column> columns,
                    const Cells& cells) {
  columns.insert(columns.begin(),
                 {{keys == Keys::names ? "layer" : "recipe", Align::left}, {"", Align::left}});
  Table table = {keys, std::move(columns)};
  for (const auto& [label, summary] : lines) {
    for (std::size_t i = 0; i < kProductNames.size(); ++i) {
      if (summary.products[i].layers == 0) continue;
      Row row = cells(summary.products[i], kProductNames[i]);
      row.insert(row.begin(), {i == 0 ? label : "", std::string(kProductNames[i].title)});
      table.rows.push_back(std::move(row));
    }
  }
  return table;
}

Table sources_table(const Lines& lines, Keys keys) {
  const auto cells = [](const ProductSummary& product, const ProductNames& names) {
    Row row = {text::percent(product.shrink), whole_percent(product.systematic_share)};
    for (const std::string_view operand : {"x", "w", "dy"}) {
      row.push_back(operand == names.left    ? whole_percent(product.sources.left)
                    : operand == names.right ? whole_percent(product.sources.right)
                                             : "");
    }
    row.push_back(whole_percent(product.sources.interaction));
    row.push_back(text::scientific(product.sources.accumulation));
    return row;
  };
  return product_table(lines, keys,
                       {{"shrink"}, {"fixed"}, {"x"}, {"w"}, {"dy"}, {"both"}, {"accum."}}, cells);
}

std::string verdict(const detail::Interval& gain) {
  if (std::isnan(gain.low)) return "-";
  if (gain.low > 0) return "less error";
  if (gain.high < 0) return "more error";
  return gain.low == gain.high ? "the same" : "within noise";
}

Table gain_table(const Lines& lines, Keys keys) {
  const bool counts = keys == Keys::whole;
  std::vector<Column> columns = {{"gain dB"}, {"95% interval"}, {"verdict", Align::left}};
  if (counts) columns.push_back({"less:more"});
  const auto cells = [counts](const ProductSummary& product, const ProductNames& /*names*/) {
    const detail::Interval& gain = product.gain_db;
    const std::string range = std::isnan(gain.low) ? "-"
                              : gain.low == gain.high
                                  ? "no spread"
                                  : text::with_sign(gain.low) + " to " + text::with_sign(gain.high);
    Row row = {text::with_sign(gain.mean), range, verdict(gain)};
    if (counts) row.push_back(fmt::format("{}:{}", product.layers_better, product.layers_worse));
    return row;
  };
  return product_table(lines, keys, std::move(columns), cells);
}

/// A row for each group of --by, or else for each recording.
std::string layers_of(const LayerAnalysis& analysis, std::size_t recipe, bool detailed,
                      const Page& page) {
  const auto& [columns, by] = analysis.labelling;
  const LabelNames names = by.empty() ? with_layer(columns) : by;
  const std::vector<LabelGroup> groups = label_groups(labels_of(analysis.layers), names);
  const LabelColumn keys = label_column(labels_of(groups), names);
  Lines lines;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    lines.push_back({keys.cells[i], summarize_group(analysis, groups[i], recipe)});
  }
  const auto shown = [&](Table table) {
    table.columns.front().title = keys.title;
    return render(std::move(table), page) + '\n';
  };
  const std::string means = by.empty() ? "" : fmt::format(", means by {}", fmt::join(by, " and "));
  std::string text = paragraph(analysis.recipes[recipe].name() + means, page) +
                     shown(error_table(lines, Keys::names));
  if (!detailed) return text;
  text += shown(sources_table(lines, Keys::names));
  if (recipe == 0 || analysis.settings.draws < 2) return text;
  return text + shown(gain_table(lines, Keys::names));
}

/// With labels, one layer has many results.
std::string counted_results(const LayerAnalysis& analysis, std::int64_t count) {
  return text::counted(count, analysis.labelling.columns.empty() ? "layer" : "recording");
}

bool is_random(const LayerAnalysis& analysis) {
  for (const std::vector<LayerError>& layers : analysis.errors) {
    for (const LayerError& layer : layers) {
      if (layer.y.random || (layer.dx && (layer.dx->random || layer.dw->random))) return true;
    }
  }
  return false;
}

std::string findings(const LayerAnalysis& analysis, const Lines& lines, const Page& page) {
  std::string text;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].summary.layers_below_critical == 0) continue;
    text += paragraph(fmt::format("! Under {}, dW/noise is below √3 in {}.", lines[i].label,
                                  noisy_layers(analysis, i)),
                      page);
  }
  const auto has_ratio = [](const Line& line) {
    return !std::isnan(line.summary.lowest_gradient_to_noise);
  };
  if (text.empty() && std::ranges::any_of(lines, has_ratio))
    text = paragraph("No dW/noise is below √3.", page);
  if (!analysis.summed.empty()) {
    text += paragraph(
        fmt::format("dW is summed in FP32 over {}.", fmt::join(analysis.summed, " and ")), page);
  }
  if (!is_random(analysis)) return text;
  if (analysis.settings.draws > 1) {
    text += paragraph("Stochastic rounding trades a lower SQNR for a smaller fixed share.", page);
  } else if (lines.size() > 1) {
    text += paragraph("This is one seed; --seeds 8 tells which differences are real.", page);
  }
  return text;
}

std::string legend(bool gradients, bool intervals, const Page& page) {
  Definitions terms = {{"dB", "SQNR against the unquantized product; higher is better"},
                       {"w mismatch", "|w in Fprop - w in Dgrad| / |w|"},
                       {"shrink", "the bias toward zero; negative is away from it"},
                       {"fixed",
                        "the share of the squared error that is the same for every seed on these "
                        "tensors; a random product needs --seeds for it"},
                       {"x, w, dy",
                        "the share left if only that operand is quantized; 'both' is their "
                        "interaction, and 'accum.' the share of accumulation"}};
  if (gradients) {
    terms.insert(terms.begin() + 2,
                 {"dW/noise",
                  "|dW| / |its error| on that many rows, which changes with the batch; training "
                  "stalls below √3 = 1.73"});
  }
  if (intervals)
    terms.emplace_back("less:more", "how many layers have less error, and how many more");
  return render(terms, page);
}

}  // namespace

std::string noisy_layers(const LayerAnalysis& analysis, std::size_t recipe) {
  constexpr std::size_t kMostNames = 4;
  const std::vector<LayerError>& errors = analysis.errors[recipe];
  const auto noise = [&](std::size_t i) {
    const double ratio = errors[i].gradient_to_noise;
    return ratio < detail::kCriticalGradientToNoise ? -ratio : -HUGE_VAL;
  };
  Order order = worst_first(errors.size(), noise);
  std::erase_if(order, [&](std::size_t i) { return std::isinf(noise(i)); });
  std::vector<std::string> names;
  for (const std::size_t i : order) {
    const std::string& name = analysis.layers[i].name;
    if (std::ranges::count(names, name) == 0) names.push_back(name);
    if (names.size() <= kMostNames) continue;
    names.back() = "and others";
    break;
  }
  return fmt::format("{}: {}", counted_results(analysis, std::ssize(order)),
                     fmt::join(names, ", "));
}

std::string layer_text(const LayerAnalysis& analysis, bool detailed, const Page& page) {
  const std::size_t count = analysis.recipes.size();
  const bool numbered =
      count > 1 && std::ranges::any_of(analysis.recipes, [](const Recipe& recipe) {
        return recipe.name().size() > kLongestLabel;
      });
  std::string text;
  Lines lines;
  Definitions numbers;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string& name = analysis.recipes[i].name();
    const bool by_number = numbered || name.size() > kLongestLabel;
    lines.push_back({by_number ? fmt::format("#{}", i + 1) : name,
                     detail::summarize(analysis.errors[i], analysis.errors.front())});
    if (by_number) numbers.emplace_back(lines.back().label, name);
    if (detailed || count <= kFewRecipes || !analysis.labelling.by.empty())
      text += layers_of(analysis, i, detailed, page);
  }
  const bool gradients = has_gradients(lines);
  const bool intervals = analysis.settings.draws > 1 && count > 1;
  if (!numbers.empty()) text += "Recipes\n" + render(numbers, page) + '\n';
  text += paragraph(
              fmt::format("Means over {}{}", counted_results(analysis, std::ssize(analysis.layers)),
                          gradients ? ", and the lowest dW/noise" : ""),
              page) +
          render(error_table(lines, Keys::whole), page) + '\n' +
          paragraph(fmt::format("Bias, and where the squared error comes from{}",
                                detailed ? "" : " (--detail has each layer)"),
                    page) +
          render(sources_table(lines, Keys::whole), page) + '\n';
  if (intervals) {
    text +=
        paragraph(fmt::format("Against {}, paired over {} on these tensors", lines.front().label,
                              text::counted(analysis.settings.draws, "seed")),
                  page) +
        render(gain_table(Lines(lines.begin() + 1, lines.end()), Keys::whole), page) + '\n';
  }
  const std::string found = findings(analysis, lines, page);
  return text + legend(gradients, intervals, page) + (found.empty() ? "" : '\n' + found);
}

}  // namespace fp4lab::report
