// The page of each command, as a whole file.
#pragma once

#include <string>
#include <vector>

#include "analysis/cell_map.hpp"
#include "report/analysis.hpp"
#include "report/audit.hpp"
#include "report/layers.hpp"
#include "report/plan.hpp"
#include "report/verdicts.hpp"

namespace fp4lab::study {
struct Results;
}

namespace fp4lab::report::html {

/// A second look at one tensor under a few schemes.
struct CloseUp {
  std::size_t tensor = 0;
  Order schemes{};
  std::int64_t rows = 0;               // how many were taken, if not all
  std::vector<ErrorDetail> details{};  // only in the first, and only if the analysis has none
  std::vector<detail::CellMap> maps{};
};

/// Those that the page should have, for the caller to measure.
std::vector<CloseUp> choose_close_ups(const Analysis& analysis);

std::string analysis_page(const Analysis& analysis, const std::vector<CloseUp>& close_ups,
                          std::string_view subject);
std::string layer_page(const LayerAnalysis& analysis, std::string_view subject);
std::string plan_page(const PrecisionPlan& plan, const PlanContext& context);
inline constexpr int kMostDifferenceMaps = 8;
std::string verdict_page(const Verdicts& verdicts);
std::string audit_page(const Audit& audit);
std::string study_page(const study::Results& results);

}  // namespace fp4lab::report::html
