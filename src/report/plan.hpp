// The results of `plan`.
#pragma once

#include <optional>
#include <string>

#include "fp4lab/plan.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

/// What a plan was made from.
struct PlanContext {
  std::string source;
  PlanSettings settings;
  std::int64_t sequence = 0;
  ModelShape model{};
  std::optional<DamageMeasure> measure{};  // none for a config
  std::string measure_name{};
};

Records plan_records(const PrecisionPlan& plan, const PlanContext& context);
std::string plan_text(const PrecisionPlan& plan, const PlanContext& context, const Page& page);

}  // namespace fp4lab::report
