// The results of `analyze`, and their reports.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "fp4lab/analyze.hpp"
#include "report/labels.hpp"
#include "report/measures.hpp"
#include "report/records.hpp"
#include "report/selection.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct TensorResult {
  std::string source;
  std::string name;
  Shape shape;
  DType dtype = DType::f32;
  std::vector<ErrorStats> stats{};     // one a scheme
  std::vector<ErrorDetail> details{};  // likewise, or none
  Labels labels{};
  TensorUse use{};
};

struct Analysis {
  std::vector<Scheme> schemes{};
  std::vector<TensorResult> tensors{};
  std::vector<Skipped> skipped{};
  std::vector<std::string> errors{};  // of the inputs that could not be read
  Labelling labelling{};
};

/// One a scheme, added in the order of the tensors.
std::vector<ErrorStats> totals(const Analysis& analysis);
std::vector<ErrorStats> totals(const Analysis& analysis, const LabelGroup& group);

/// One a scheme, with every tensor counted alike. Schemes are ranked by it, since a few large
/// tensors rule a total.
std::vector<double> mean_sqnrs(const Analysis& analysis);
std::vector<double> mean_sqnrs(const Analysis& analysis, const LabelGroup& group);

/// They refer to `analysis`, which must outlive them.
Records analysis_records(const Analysis& analysis);

/// With several files, a tensor's label starts with the part of its path that tells them apart.
std::vector<std::string> tensor_labels(const std::vector<TensorResult>& tensors);

/// On the tensors whose figures need care, such as those with NaN.
std::vector<std::string> analysis_notes(const Analysis& analysis);

/// What the table of tensors shows.
struct TableChoice {
  /// With none chosen: every measure for one scheme, and SQNR for several.
  const Measure* measure = nullptr;
  bool every_measure = false;
  /// Worst first. With neither, tensors go by name, unless `top` asks for the worst.
  const Measure* sort_by = nullptr;
  bool sort_by_name = false;
  std::optional<std::size_t> top{};
};

std::string analysis_text(const Analysis& analysis, const TableChoice& choice, const Page& page);

}  // namespace fp4lab::report
