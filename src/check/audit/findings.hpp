// Findings that several kinds of entry share, and how a tensor collects them.
#pragma once

#include <algorithm>
#include <optional>

#include "check/audit/compare.hpp"
#include "fp4lab/audit.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::auditing {

/// One finding for each id: experts tend to share a fault.
inline void add_finding(AuditedTensor& tensor, std::optional<Finding> finding,
                        Verdict verdict = Verdict::fault) {
  if (!finding) return;
  // The summary is the first finding, so the worst goes there.
  const bool is_worst = verdict > tensor.verdict;
  tensor.verdict = std::max(tensor.verdict, verdict);
  if (std::ranges::count(tensor.findings, finding->id, &Finding::id) > 0) return;
  tensor.findings.insert(is_worst ? tensor.findings.begin() : tensor.findings.end(),
                         std::move(*finding));
}

/// Adds one matrix's comparison to those of the others in its stack.
inline void add_comparison(AuditedTensor& tensor, const Comparison& comparison) {
  for (const Finding& finding : comparison.findings)
    add_finding(tensor, finding, comparison.verdict);
  tensor.verdict = std::max(tensor.verdict, comparison.verdict);
  if (!tensor.error) {
    tensor.error = comparison.error;
    tensor.matches = comparison.matches;
    return;
  }
  *tensor.error += comparison.error.value_or(ErrorStats{});
  std::erase_if(tensor.matches, [&](const Scheme& scheme) {
    return std::ranges::count(comparison.matches, scheme) == 0;
  });
}

inline Finding not_in_original() {
  return {"not-in-original", "The original has no floats of this name, so it was not compared.",
          "Check that the original is the whole of the same model."};
}

inline Finding other_shape(const Shape& stored, const Shape& original) {
  return {"shape",
          "It holds " + io::shape_text(stored) + " values, and the original " +
              io::shape_text(original) + ".",
          "Check that the original is the same model."};
}

/// For values that are all zero, with no original to say whether they should be.
inline Finding all_zero() {
  return {"all-zero", "Every value is zero, so its codes may never have been written.",
          "Some layers do start as zeros; the original model settles it."};
}

}  // namespace fp4lab::auditing
