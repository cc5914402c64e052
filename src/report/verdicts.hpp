// What `check` and `check-gemm` found.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "fp4lab/check.hpp"
#include "fp4lab/check_gemm.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct Judged {
  std::string tensor;
  Shape shape;
  std::variant<CheckResult, GemmCheckResult> result;
};

struct Verdicts {
  std::string source;
  std::vector<Judged> tensors{};

  /// The worst of them.
  [[nodiscard]] Verdict verdict() const;
};

Records verdict_records(const Verdicts& verdicts);
std::string verdict_text(const Verdicts& verdicts, const Page& page);

}  // namespace fp4lab::report
