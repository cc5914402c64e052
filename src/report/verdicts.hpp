// What `check` and `check-gemm` found.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "analysis/cell_map.hpp"
#include "fp4lab/check.hpp"
#include "fp4lab/check_gemm.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

/// For a tensor that was not held to a scheme.
struct BareResult {
  Verdict verdict = Verdict::unchecked;
  std::string summary{};
  std::vector<Finding> findings{};
};

struct Judged {
  std::string tensor;
  Shape shape;
  std::variant<CheckResult, GemmCheckResult, BareResult> result;
  detail::CellMap differences{};  // empty unless a page will show it

  [[nodiscard]] Verdict verdict() const;
};

/// The verdict `unchecked`, for want of what `reason` names in a sentence.
Judged unchecked(std::string tensor, Shape shape, const std::string& reason, std::string mend);

struct Verdicts {
  std::string source;
  std::vector<Judged> tensors{};

  /// The worst of them.
  [[nodiscard]] Verdict verdict() const;
};

/// What every report of a verdict shares. The text starts with an empty line, unless it is empty.
void add_verdict(io::JsonObject& record, Verdict verdict, const std::string& summary,
                 const std::vector<Finding>& findings);
std::string finding_text(const std::vector<Finding>& findings, const Page& page);
std::string verdict_line(const std::vector<Verdict>& verdicts);

Records verdict_records(const Verdicts& verdicts);
std::string verdict_text(const Verdicts& verdicts, const Page& page);

}  // namespace fp4lab::report
