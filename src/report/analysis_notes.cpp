// The names and remarks that the text and the page of `analyze` share.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "report/analysis.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

/// Schemes differ only by their transforms, which spread such a value over its run.
std::string non_finite_counts(const std::vector<ErrorStats>& stats) {
  const auto [least, most] = std::ranges::minmax(stats, {}, &ErrorStats::non_finite);
  if (most.non_finite == 0) return "";
  const std::string spread = least.non_finite == most.non_finite
                                 ? ""
                                 : fmt::format("; up to {} after a Hadamard transform",
                                               text::with_commas(most.non_finite));
  return fmt::format(" ({}{})", text::counted(least.non_finite, "value"), spread);
}

}  // namespace

std::vector<std::string> tensor_labels(const std::vector<TensorResult>& tensors) {
  std::string_view common = tensors.front().source;
  bool one_source = true;
  for (const TensorResult& tensor : tensors) {
    one_source = one_source && tensor.source == tensors.front().source;
    while (!common.empty() && (!tensor.source.starts_with(common) || tensor.source == common)) {
      common.remove_suffix(1);
    }
  }
  const std::size_t skipped = common.rfind('/') + 1;  // 0 if they share no folder
  std::vector<std::string> labels;
  for (const TensorResult& tensor : tensors) {
    const std::filesystem::path file = tensor.source.substr(skipped);
    if (one_source) {
      labels.push_back(tensor.name);
    } else {
      labels.push_back(file.string() + (file.stem() == tensor.name ? "" : ":" + tensor.name));
    }
  }
  return labels;
}

std::vector<std::string> analysis_notes(const Analysis& analysis) {
  constexpr std::size_t kNamesInNote = 3;
  const std::vector<std::string> labels = tensor_labels(analysis.tensors);
  std::vector<std::string> notes;
  const auto note = [&](std::string_view what, bool (*test)(const ErrorStats&)) {
    std::vector<std::string> names;
    std::size_t count = 0;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const std::vector<ErrorStats>& stats = analysis.tensors[i].stats;
      if (std::ranges::none_of(stats, test) || ++count > kNamesInNote) continue;
      names.push_back(labels[i] + non_finite_counts(stats));
    }
    if (count == 0) return;
    const std::string more =
        count > names.size() ? fmt::format(" and {} more", count - names.size()) : "";
    notes.push_back(fmt::format("{}: {}{}", what, fmt::join(names, ", "), more));
  };
  note("NaN or infinite values, left out of every figure",
       [](const ErrorStats& stats) { return stats.non_finite > 0; });
  note("All zero, so without an SQNR", [](const ErrorStats& stats) {
    return stats.values > 0 && stats.non_finite == 0 && stats.signal == 0;
  });
  note("Without error under some scheme, which raises its total SQNR and is left out of its mean",
       [](const ErrorStats& stats) {
         return stats.non_finite == 0 && stats.signal > 0 && stats.squared_error == 0;
       });
  note("Empty", [](const ErrorStats& stats) { return stats.values + stats.non_finite == 0; });
  return notes;
}

}  // namespace fp4lab::report
