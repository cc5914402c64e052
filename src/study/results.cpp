#include "study/results.hpp"

#include <algorithm>

#include "numeric/float_mode.hpp"

namespace fp4lab::study {
namespace {

GroupSummary summarize_group(const Study& study, const std::string& name,
                             const std::vector<Item>& items) {
  GroupSummary summary = {name};
  std::vector<detail::FiniteMean> decibels(study.candidates.size());
  // Bits are pooled as storage is: a few small tensors add nothing to a model's size.
  std::vector<double> bits(study.listed);
  double values = 0;
  for (const Item& item : items) {
    if (name != kAllGroup && item.group != name) continue;
    ++summary.items;
    const std::vector<Figures>& figures = item.measured.figures;
    for (std::size_t i = 0; i < figures.size(); ++i) decibels[i].add(figures[i].stats.sqnr_db());
    if (!std::isfinite(figures[0].bits)) continue;
    const auto size = static_cast<double>(figures[0].stats.values + figures[0].stats.non_finite);
    values += size;
    for (std::size_t i = 0; i < bits.size(); ++i) bits[i] += size * figures[i].bits;
  }
  for (std::size_t i = 0; i < study.listed; ++i) {
    summary.standings.push_back({study.candidates[i].name, bits[i] / values, decibels[i].value()});
  }
  detail::mark_pareto_front(summary.standings);
  for (const Gap& gap : study.gaps) {
    std::vector<double> means;
    for (const auto& mixture : gap.mixtures)
      means.push_back(mixture ? decibels[*mixture].value() : kUndefined);
    summary.gaps.push_back(share_out(means));
  }
  return summary;
}

}  // namespace

std::vector<GroupSummary> summarize(const Study& study, const std::vector<Item>& items) {
  const numeric::DefaultFloatMode float_mode;
  std::vector<std::string> names;
  for (const NameGroup& group : study.groups) names.push_back(group.name);
  for (const Item& item : items) {
    if (std::ranges::count(names, item.group) == 0) names.push_back(item.group);
  }
  std::erase_if(names, [&](const std::string& name) {
    return name == kAllGroup || std::ranges::count(items, name, &Item::group) == 0;
  });
  std::vector<GroupSummary> summaries = {summarize_group(study, kAllGroup, items)};
  if (names.size() < 2) return summaries;
  for (const std::string& name : names) summaries.push_back(summarize_group(study, name, items));
  return summaries;
}

}  // namespace fp4lab::study
