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

std::string format_row(const Comparison& row, const Timings& timings, double work) {
  const std::vector<double>& seconds = timings.at(row.subject);
  const double rate = work / median(seconds);

  std::optional<double> ratio;
  std::string baseline_cells = "missing |";
  if (const auto baseline = timings.find(row.baseline); baseline != timings.end()) {
    const double baseline_rate = work / median(baseline->second);
    ratio = rate / baseline_rate;
    baseline_cells = fmt::format("{:.0f} | {:.2f}", baseline_rate, *ratio);
  }
  return fmt::format("| `{}` | {:.0f} | {:.0f}% | `{}` | {} | {} |\n", row.subject, rate,
                     100 * spread(seconds), row.baseline, baseline_cells, target_cells(row, ratio));
}

void print_table(const Table& table, const Timings& timings, double work) {
  std::string rows;
  for (const Comparison& row : table.rows) {
    if (timings.contains(row.subject)) rows += format_row(row, timings, work);
  }
  if (rows.empty()) return;
  fmt::print(
      "### {}\n\n"
      "| Case | Rate | Spread | Against | Its rate | Ratio | Target | Result |\n"
      "|---|--:|--:|---|--:|--:|--:|---|\n{}\n",
      table.title, rows);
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
  for (const Table& table : suite.tables) print_table(table, timings, suite.work_per_case);
}

}  // namespace fp4lab::bench
