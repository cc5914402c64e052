#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "io/stored_type.hpp"
#include "report/analysis.hpp"
#include "report/detail.hpp"
#include "report/ranking.hpp"
#include "report/text.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

constexpr std::size_t kWorstOverall = 5;
constexpr std::size_t kWorstOfEachScheme = 3;
constexpr std::size_t kMostSchemesListed = 4;  // beyond it, one list serves all schemes
constexpr int kLongestSchemeTitle = 18;

/// What every part of the report draws on.
struct Sheet {
  const Analysis& analysis;
  const Page& page;
  const Measure& measure;
  std::vector<std::string> tensor_labels;
  std::vector<ErrorStats> totals;
  /// Columns are headed #1, #2 and so on, which the totals explain.
  bool numbered = false;
  /// There is no room for a column a scheme.
  bool crowded = false;

  [[nodiscard]] std::size_t schemes() const { return analysis.schemes.size(); }
  [[nodiscard]] std::size_t tensors() const { return analysis.tensors.size(); }

  [[nodiscard]] std::string short_label(std::size_t scheme) const {
    return numbered ? fmt::format("#{}", scheme + 1) : analysis.schemes[scheme].name();
  }

  [[nodiscard]] std::string full_label(std::size_t scheme) const {
    const std::string& name = analysis.schemes[scheme].name();
    const std::size_t width = std::to_string(schemes()).size() + 1;
    return numbered ? fmt::format("{:<{}} {}", short_label(scheme), width, name) : name;
  }

  [[nodiscard]] Row start_row(std::size_t tensor) const {
    return {tensor_labels[tensor], io::shape_text(analysis.tensors[tensor].shape)};
  }
};

void fit_scheme_columns(Sheet& sheet) {
  int name_width = 0;
  for (const std::string& label : sheet.tensor_labels) {
    name_width = std::min(std::max(name_width, display_width(label)), kNameWidth);
  }
  const int cell_width = sheet.measure.text == text::fixed ? 5 : 8;
  const auto columns_fit = [&] {
    int width = name_width;
    for (std::size_t i = 0; i < sheet.schemes(); ++i) {
      const int title = display_width(sheet.short_label(i));
      if (title > kLongestSchemeTitle) return false;
      width += kGap + std::max(title, cell_width);
    }
    return width <= sheet.page.width;
  };
  sheet.numbered = sheet.numbered || !columns_fit();
  sheet.crowded = !columns_fit();
}

Table tensor_table() {
  return {Keys::names, {{"tensor", Align::left}, {"shape", Align::right, Need::optional}}};
}

std::string section(const Sheet& sheet, const std::string& caption, Table table) {
  return paragraph(caption, sheet.page) + render(std::move(table), sheet.page);
}

/// A row a scheme, for one tensor or for all together.
Table scheme_table(const std::vector<ErrorStats>& stats, const Order& order,
                   std::span<const Measure> shown,
                   const std::function<std::string(std::size_t)>& label) {
  Table table = {Keys::whole, {{"scheme", Align::left}}};
  add_measure_columns(table, shown);
  for (const std::size_t i : order)
    table.rows.push_back(with_measures({label(i)}, stats[i], shown));
  return table;
}

Order scheme_order(const std::vector<ErrorStats>& stats, const Measure* sort_by) {
  return worst_first(stats.size(),
                     [&](std::size_t i) { return sort_by ? sort_by->badness(stats[i]) : 0; });
}

Table all_totals(const Sheet& sheet, const Order& order) {
  return scheme_table(sheet.totals, order, measures(),
                      [&](std::size_t i) { return sheet.full_label(i); });
}

Table measures_of_one_scheme(const Sheet& sheet, const Order& order) {
  Table table = tensor_table();
  add_measure_columns(table);
  // These hardly vary among tensors, and the totals have them.
  for (Column& column : table.columns) {
    if (column.title == "bits" || column.title == "bias") column.need = Need::optional;
  }
  for (const std::size_t i : order) {
    table.rows.push_back(with_measures(sheet.start_row(i), sheet.analysis.tensors[i].stats[0]));
  }
  return table;
}

Table column_per_scheme(const Sheet& sheet, const Order& order) {
  Table table = tensor_table();
  for (std::size_t i = 0; i < sheet.schemes(); ++i) table.columns.push_back({sheet.short_label(i)});
  for (const std::size_t i : order) {
    Row& row = table.rows.emplace_back(sheet.start_row(i));
    for (const ErrorStats& stats : sheet.analysis.tensors[i].stats) {
      row.push_back(sheet.measure.cell(stats));
    }
  }
  return table;
}

Table range_over_schemes(const Sheet& sheet, const Order& order) {
  Table table = tensor_table();
  table.columns.insert(table.columns.end(),
                       {{"worst"}, {"by", Align::left}, {"median"}, {"best"}, {"by", Align::left}});
  for (const std::size_t i : order) {
    const std::vector<ErrorStats>& stats = sheet.analysis.tensors[i].stats;
    const Order ranks =
        worst_first(stats.size(), [&](std::size_t s) { return sheet.measure.badness(stats[s]); });
    const auto cell = [&](std::size_t scheme) { return sheet.measure.cell(stats[scheme]); };
    Row& row = table.rows.emplace_back(sheet.start_row(i));
    row.insert(row.end(), {cell(ranks.front()), sheet.short_label(ranks.front()),
                           cell(ranks[ranks.size() / 2]), cell(ranks.back()),
                           sheet.short_label(ranks.back())});
  }
  return table;
}

Table comparison(const Sheet& sheet, const Order& order) {
  return sheet.crowded ? range_over_schemes(sheet, order) : column_per_scheme(sheet, order);
}

/// Tensors ranked by their worst result under any scheme.
Order worst_tensors(const Sheet& sheet, const Measure& measure) {
  return worst_first(sheet.tensors(), [&](std::size_t i) {
    const std::vector<ErrorStats>& stats = sheet.analysis.tensors[i].stats;
    double worst = measure.badness(stats.front());
    for (const ErrorStats& each : stats) worst = std::max(worst, measure.badness(each));
    return worst;
  });
}

Order first(Order order, std::size_t count) {
  order.resize(std::min(count, order.size()));
  return order;
}

Order shown_tensors(const Sheet& sheet, const TableChoice& choice) {
  const std::size_t count = choice.top.value_or(sheet.tensors());
  // Many files list their tensors in no order at all.
  const bool ranked = choice.sort_by != nullptr || (choice.top && !choice.sort_by_name);
  if (!ranked) return first(by_name(sheet.tensor_labels), count);
  return first(worst_tensors(sheet, choice.sort_by ? *choice.sort_by : sheet.measure), count);
}

std::string tensor_caption(const Sheet& sheet, std::size_t index) {
  const TensorResult& tensor = sheet.analysis.tensors[index];
  return fmt::format("{} ({} {})", sheet.tensor_labels[index], io::shape_text(tensor.shape),
                     dtype_name(tensor.dtype));
}

std::string tensors_section(const Sheet& sheet, const TableChoice& choice, const Order& order) {
  if (choice.every_measure) {
    std::vector<std::string> parts;
    for (const std::size_t i : order) {
      const std::vector<ErrorStats>& stats = sheet.analysis.tensors[i].stats;
      const auto label = [&sheet](std::size_t scheme) { return sheet.short_label(scheme); };
      parts.push_back(
          section(sheet, tensor_caption(sheet, i),
                  scheme_table(stats, scheme_order(stats, choice.sort_by), measures(), label)));
    }
    return fmt::format("{}", fmt::join(parts, "\n"));
  }
  const std::string which =
      order.size() < sheet.tensors()
          ? fmt::format("{} of {}", order.size(),
                        text::counted(std::ssize(sheet.analysis.tensors), "tensor"))
          : "each tensor";
  if (sheet.schemes() == 1 && choice.measure == nullptr) {
    return section(sheet, fmt::format("Error of {} (SQNR in dB)", which),
                   measures_of_one_scheme(sheet, order));
  }
  const std::string rest =
      sheet.crowded ? fmt::format(" over {} schemes (--measure all shows each)", sheet.schemes())
                    : "";
  return section(sheet, fmt::format("{} of {}{}", sheet.measure.caption, which, rest),
                 comparison(sheet, order));
}

/// The groups of --by, each pooled as the totals are.
std::string groups_section(const Sheet& sheet, const TableChoice& choice) {
  const LabelNames& by = sheet.analysis.labelling.by;
  const std::vector<LabelGroup> groups = label_groups(labels_of(sheet.analysis.tensors), by);
  const LabelColumn keys = label_column(labels_of(groups), by);
  const bool one_scheme = sheet.schemes() == 1;
  const bool every_measure = choice.every_measure || (one_scheme && choice.measure == nullptr);
  Table table = {Keys::names, {{keys.title, Align::left}, {"tensors"}}};
  if (every_measure) {
    if (!one_scheme) table.columns.push_back({"scheme", Align::left});
    add_measure_columns(table);
  } else {
    for (std::size_t s = 0; s < sheet.schemes(); ++s)
      table.columns.push_back({sheet.short_label(s)});
  }
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const std::vector<ErrorStats> sums = totals(sheet.analysis, groups[i]);
    const Row start = {keys.cells[i], text::with_commas(std::ssize(groups[i].members))};
    for (std::size_t s = 0; s < sums.size(); ++s) {
      Row& row = s == 0 || every_measure ? table.rows.emplace_back(start) : table.rows.back();
      if (!every_measure) {
        row.push_back(sheet.measure.cell(sums[s]));
        continue;
      }
      if (!one_scheme) row.push_back(sheet.short_label(s));
      row = with_measures(row, sums[s]);
    }
  }
  const std::string names = fmt::format("{}", fmt::join(by, " and "));
  return section(sheet,
                 every_measure ? fmt::format("Error by {} (SQNR in dB)", names)
                               : fmt::format("{} by {}", sheet.measure.caption, names),
                 std::move(table));
}

std::string worst_section(const Sheet& sheet) {
  const std::string caption = fmt::format("Worst tensors: {}", sheet.measure.caption);
  if (sheet.schemes() == 1 || sheet.schemes() > kMostSchemesListed) {
    const Order worst = first(worst_tensors(sheet, sheet.measure), kWorstOverall);
    return section(sheet, caption, comparison(sheet, worst));
  }
  Table table = tensor_table();
  table.columns.push_back({"scheme", Align::left});
  table.columns.push_back({std::string(sheet.measure.title)});
  for (std::size_t scheme = 0; scheme < sheet.schemes(); ++scheme) {
    const auto stats = [&](std::size_t i) { return sheet.analysis.tensors[i].stats[scheme]; };
    const auto badness = [&](std::size_t i) { return sheet.measure.badness(stats(i)); };
    for (const std::size_t i : first(worst_first(sheet.tensors(), badness), kWorstOfEachScheme)) {
      Row& row = table.rows.emplace_back(sheet.start_row(i));
      row.insert(row.end(), {sheet.short_label(scheme), sheet.measure.cell(stats(i))});
    }
  }
  return section(sheet, caption, std::move(table));
}

/// Best first.
std::string ranking_section(const Sheet& sheet) {
  const std::vector<double> means = mean_sqnrs(sheet.analysis);
  Table table = {Keys::whole, {{"scheme", Align::left}, {"bits"}, {"mean"}, {"pooled"}}};
  for (const std::size_t i : worst_first(means.size(), [&](std::size_t s) {
         return std::isnan(means[s]) ? -HUGE_VAL : means[s];
       })) {
    table.rows.push_back({sheet.full_label(i), text::fixed(sheet.totals[i].bits_per_value()),
                          text::fixed(means[i]), text::fixed(sheet.totals[i].sqnr_db())});
  }
  return section(sheet, "Schemes by their mean SQNR over the tensors, in dB", std::move(table));
}

std::string totals_section(const Sheet& sheet, const TableChoice& choice) {
  const std::int64_t values = sheet.totals.front().values + sheet.totals.front().non_finite;
  const std::string subject =
      sheet.tensors() == 1
          ? tensor_caption(sheet, 0)
          : "Total of " + text::counted(std::ssize(sheet.analysis.tensors), "tensor");
  const std::string caption =
      fmt::format("{}, {} (SQNR in dB)", subject, text::counted(values, "value"));
  const Order order = scheme_order(sheet.totals, choice.sort_by);
  if (Table table = all_totals(sheet, order); fits(table, sheet.page))
    return section(sheet, caption, std::move(table));
  // Long names leave room for bits and SQNR only, so the rest follows by number.
  const auto full = [&sheet](std::size_t i) { return sheet.full_label(i); };
  const auto brief = [&sheet](std::size_t i) { return sheet.short_label(i); };
  return section(sheet, caption, scheme_table(sheet.totals, order, measures().first(2), full)) +
         '\n' + render(scheme_table(sheet.totals, order, measures().subspan(2), brief), sheet.page);
}

}  // namespace

std::string analysis_text(const Analysis& analysis, const TableChoice& choice, const Page& page) {
  if (analysis.tensors.empty()) return "";
  const Measure* measure = choice.measure ? choice.measure : choice.sort_by;
  Sheet sheet = {analysis, page, measure ? *measure : *find_measure("sqnr"),
                 tensor_labels(analysis.tensors), totals(analysis)};
  sheet.numbered = !fits(all_totals(sheet, scheme_order(sheet.totals, nullptr)), page);
  if (sheet.tensors() > 1) fit_scheme_columns(sheet);
  const Order order = shown_tensors(sheet, choice);

  // The totals come last, where they stay on the screen after hundreds of rows.
  std::vector<std::string> sections;
  for (const std::size_t i : order) {
    const std::vector<ErrorDetail>& details = analysis.tensors[i].details;
    for (std::size_t s = 0; s < details.size(); ++s) {
      const Scheme& scheme = analysis.schemes[s];
      sections.push_back(paragraph(tensor_caption(sheet, i) + " under " + scheme.name(), page) +
                         detail_text(details[s], page));
    }
  }
  const bool grouped = !analysis.labelling.by.empty();
  const bool listed = !grouped || choice.top || choice.sort_by || choice.sort_by_name;
  if (sheet.tensors() > 1 && !order.empty() && listed)
    sections.push_back(tensors_section(sheet, choice, order));
  if (sheet.tensors() > 2 * kWorstOverall && !choice.top) sections.push_back(worst_section(sheet));
  if (grouped) sections.push_back(groups_section(sheet, choice));
  std::string notes;
  for (const std::string& note : analysis_notes(analysis)) notes += paragraph(note, page);
  if (!notes.empty()) sections.push_back(std::move(notes));
  sections.push_back(totals_section(sheet, choice));
  if (sheet.tensors() > 1) sections.push_back(ranking_section(sheet));
  return fmt::format("{}", fmt::join(sections, "\n"));
}

}  // namespace fp4lab::report
