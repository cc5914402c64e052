#include "harness/report.hpp"

#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>

namespace fp4lab::bench {
namespace {

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  const std::size_t above = std::min(below + 1, values.size() - 1);
  return values[below] + (position - static_cast<double>(below)) * (values[above] - values[below]);
}

double median(const std::vector<double>& values) {
  return quantile(values, 0.5);
}

double spread(const std::vector<double>& values) {
  return (quantile(values, 0.75) - quantile(values, 0.25)) / median(values);
}

std::string target_cells(const Comparison& row, std::optional<double> ratio) {
  if (!row.target) return "|";
  const char* result = "not measured";
  if (ratio) result = *ratio >= *row.target ? "met" : "**missed**";
  return fmt::format("{:.3g} | {}", *row.target, result);
}

double rate_of(const std::string& name, const Timings& timings, const Suite& suite) {
  const auto found = std::ranges::find(suite.cases, name, &Case::name);
  const std::optional<double> own = found == suite.cases.end() ? std::nullopt : found->work;
  return own.value_or(suite.work_per_case) / median(timings.at(name));
}

std::string rate_text(double rate) {
  return fmt::format("{:.{}f}", rate, rate < 100 ? 1 : 0);
}

std::string format_row(const Comparison& row, const Timings& timings, const Suite& suite) {
  const std::vector<double>& seconds = timings.at(row.subject);
  const double rate = rate_of(row.subject, timings, suite);

  std::optional<double> ratio;
  std::string baseline_cells = "missing |";
  if (timings.contains(row.baseline)) {
    const double baseline_rate = rate_of(row.baseline, timings, suite);
    ratio = rate / baseline_rate;
    baseline_cells =
        fmt::format("{} | {:.{}f}", rate_text(baseline_rate), *ratio, *ratio < 0.2 ? 3 : 2);
  }
  return fmt::format("| `{}` | {} | {:.0f}% | `{}` | {} | {} |", row.subject, rate_text(rate),
                     100 * spread(seconds), row.baseline, baseline_cells, target_cells(row, ratio));
}

std::string memory_cell(const std::string& name, const Timings& timings) {
  const auto found = timings.find(memory_of(name));
  return found == timings.end() ? " |" : fmt::format(" {:.0f} |", median(found->second));
}

void print_table(const Table& table, const Timings& timings, const Suite& suite) {
  std::string rows;
  for (const Comparison& row : table.rows) {
    if (!timings.contains(row.subject)) continue;
    rows += format_row(row, timings, suite);
    if (table.shows_memory)
      rows += memory_cell(row.subject, timings) + memory_cell(row.baseline, timings);
    rows += '\n';
  }
  if (rows.empty()) return;
  fmt::print(
      "### {}\n\n"
      "| Case | Rate | Spread | Against | Its rate | Ratio | Target | Result |{}\n"
      "|---|--:|--:|---|--:|--:|--:|---|{}\n{}\n",
      table.title, table.shows_memory ? " Added MB | Its MB |" : "",
      table.shows_memory ? "--:|--:|" : "", rows);
}

const char* best_vector_target() {
  const auto targets = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(targets & -targets);  // Better targets have lower bits.
}

}  // namespace

void print_report(const Suite& suite, const Timings& timings) {
  fmt::print(
      "## {}\n\nRates are medians, in {}. The spread is the interquartile range over the median. "
      "Best vector target: {}.\n\n",
      suite.title, suite.unit, best_vector_target());
  for (const Table& table : suite.tables) print_table(table, timings, suite);
}

}  // namespace fp4lab::bench
