// What `audit` found.
#pragma once

#include <optional>
#include <string>

#include "fp4lab/audit.hpp"
#include "report/ranking.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct Audit {
  std::string source;
  std::optional<std::string> original;
  double max_saturated = 0;
  AuditResult result{};
};

std::string audit_summary(const AuditedTensor& tensor);
Table audit_table(const Audit& audit, const Order& order);
/// On the error against the original and on who made the weights; none without an original.
std::vector<std::string> original_sentences(const Audit& audit);

Records audit_records(const Audit& audit);
std::string audit_text(const Audit& audit, const Page& page);

}  // namespace fp4lab::report
