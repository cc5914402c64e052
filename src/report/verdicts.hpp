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

struct Judged {
  std::string tensor;
  Shape shape;
  std::variant<CheckResult, GemmCheckResult> result;
  detail::CellMap differences{};  // empty unless a page will show it
};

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
