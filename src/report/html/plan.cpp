#include <algorithm>
#include <cmath>

#include "report/html/charts.hpp"
#include "report/html/comparison.hpp"
#include "report/html/pages.hpp"
#include "report/html/tables.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

Markup damage_chart(const PrecisionPlan& plan) {
  constexpr std::size_t kMostBars = 30;
  std::vector<Bar> bars;
  for (const PlannedLayer& planned : plan.layers) {
    const LinearLayer& layer = planned.layer;
    if (!layer.selected || bars.size() == kMostBars) break;
    const bool kept = planned.precision == Precision::bf16;
    bars.push_back({layer.name,
                    {kept ? 0 : layer.damage, kept ? layer.damage : 0},
                    (kept ? "kept, " : "") + text::scientific(layer.damage)});
  }
  return bar_chart(bars, {plan.recipe.name(), "kept in BF16"}, "Damage (less is better)");
}

Markup work_chart(const PrecisionPlan& plan) {
  const double percent = 100 / (plan.fp4_work + plan.fp8_work + plan.bf16_work);
  const double fixed = plan.fixed_work * percent;
  return bar_chart(
      {{"this plan", {plan.fp4_work * percent, plan.bf16_work * percent, plan.fp8_work * percent}},
       {"FP8 baseline", {0, fixed, 100 - fixed}}},
      {"FP4", "BF16", "FP8"}, "Share of the multiply-adds, %");
}

/// Damage that is relative to the signal is an SQNR in other units.
Section steps_of(const PrecisionPlan& plan, const PlanContext& context) {
  const char* measure =
      context.measure == DamageMeasure::loss ? "inverse variance of the loss" : "SQNR";
  Comparison comparison = {"layer", measure, {plan.recipe.name()}, {}, context.labelling.by};
  for (const Pooled& group : context.groups) {
    comparison.lines.push_back({"", {-10 * std::log10(group.damage)}, group.labels});
  }
  return steps_section({comparison});
}

}  // namespace

std::string plan_page(const PrecisionPlan& plan, const PlanContext& context) {
  const PlanWording words = plan_wording(plan, context);
  Document page = {"fp4lab plan: " + context.source, words.choice + " " + words.ceiling + "."};
  std::vector<std::string> remarks = context.failures;
  std::ranges::copy(context.model.assumptions, std::back_inserter(remarks));
  page.add({"Assumed, or left out", "", bullets(remarks)});
  if (context.measure) {
    page.add({"The most damaged layers", words.layers + ".", damage_chart(plan)});
  }
  page.add(steps_of(plan, context));
  page.add({"Work by precision", words.ceiling + ". " + words.work, work_chart(plan)});
  page.add({"Memory", words.bits, table(memory_table(plan))});
  page.add({"Layers", words.layers + ".", table(layers_table(plan, context))});
  return render(page);
}

}  // namespace fp4lab::report::html
