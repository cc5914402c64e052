// The figures that reports give of an error. A new one is a row of the table in measures.cpp.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "fp4lab/analyze.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct Measure {
  std::string_view name;     // on the command line
  std::string_view key;      // in JSON and CSV
  std::string_view title;    // above a column
  std::string_view caption;  // in a sentence
  double (*of)(const ErrorStats&);
  std::string (*text)(double);
  bool low_is_bad = false;  // otherwise a large magnitude is
  Need need = Need::required;

  /// Larger for a worse result, and lowest where the measure is not defined.
  [[nodiscard]] double badness(const ErrorStats& stats) const;
  [[nodiscard]] std::string cell(const ErrorStats& stats) const { return text(of(stats)); }
};

std::span<const Measure> measures();

/// Null if there is none of that name.
const Measure* find_measure(std::string_view name);

void add_measure_columns(Table& table, std::span<const Measure> shown = measures());
Row with_measures(Row row, const ErrorStats& stats, std::span<const Measure> shown = measures());

}  // namespace fp4lab::report
