// The results of `plan`.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "fp4lab/plan.hpp"
#include "report/labels.hpp"
#include "report/pairs.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

/// The recordings of one layer, or of one group of --by.
struct Pooled {
  Labels labels{};  // those in which they agree
  std::int64_t recordings = 0;
  double damage = kUndefined;  // their mean
};

/// What a plan was made from.
struct PlanContext {
  std::string source;
  PlanSettings settings;
  std::int64_t sequence = 0;
  ModelShape model{};
  std::optional<DamageMeasure> measure{};  // none for a config
  std::string measure_name{};
  Labelling labelling{};
  std::map<std::string, Pooled> layers{};  // by name; none for a config
  std::vector<Pooled> groups{};
  std::vector<Orphan> orphans{};
  std::vector<std::string> failures{};
};

/// What the text and the page both say.
struct PlanWording {
  std::string layers;  // the caption of `layers_table`
  std::string choice;
  std::string bits;
  std::string ceiling;  // without a full stop, as the caption
  std::string work;
};

PlanWording plan_wording(const PrecisionPlan& plan, const PlanContext& context);
Table layers_table(const PrecisionPlan& plan, const PlanContext& context);
Table memory_table(const PrecisionPlan& plan);

Records plan_records(const PrecisionPlan& plan, const PlanContext& context);
std::string plan_text(const PrecisionPlan& plan, const PlanContext& context, const Page& page);

}  // namespace fp4lab::report
