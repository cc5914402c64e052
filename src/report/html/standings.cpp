#include "report/html/standings.hpp"

#include <algorithm>
#include <cmath>

#include "report/html/charts.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

using detail::Standing;

std::string outcome(const Standing& standing) {
  if (std::isnan(standing.sqnr_db)) return "no SQNR";
  const std::string error =
      standing.sqnr_db == HUGE_VAL ? "no error" : text::fixed(standing.sqnr_db) + " dB";
  return fmt::format("{} at {} bits", error, text::fixed(standing.bits));
}

Order best_first(const Standings& standings) {
  return worst_first(standings.size(), [&](std::size_t i) {
    return std::isnan(standings[i].sqnr_db) ? -HUGE_VAL : standings[i].sqnr_db;
  });
}

}  // namespace

Section pareto_section(const Standings& standings, std::string_view basis) {
  const std::int64_t missing =
      std::ranges::count_if(standings, [](const Standing& each) { return !each.is_finite(); });
  return {
      "Error against size",
      fmt::format(
          "SQNR is signal over error, {}; 6 dB halves the error. Filled points on the "
          "dashed line are the Pareto front: nothing else is as small and more "
          "accurate. Point at one for its name.{}",
          basis, missing == 0 ? "" : fmt::format(" Not drawn: {} without a finite SQNR.", missing)),
      pareto_chart(standings)};
}

std::string standings_clause(const Standings& standings, std::string_view kind) {
  constexpr std::size_t kMostInSentence = 3;
  constexpr double kNvfp4Bits = 4.505;
  const Order order = best_first(standings);
  const Standing& best = standings[order.front()];
  std::string clause = fmt::format("{} gives {} per value", best.name, outcome(best));
  if (std::isnan(best.sqnr_db)) return "there is no SQNR: every value is zero or not finite";
  if (standings.size() <= kMostInSentence) {
    for (std::size_t rank = 1; rank < order.size(); ++rank) {
      const Standing& next = standings[order[rank]];
      clause += fmt::format("{} {} {}", rank + 1 == order.size() ? ", and" : ",", next.name,
                            outcome(next));
    }
    return clause;
  }
  clause = fmt::format("the best of {} is {}, with {} per value",
                       text::counted(std::ssize(standings), kind), best.name, outcome(best));
  const auto small =
      std::ranges::find_if(order, [&](std::size_t i) { return standings[i].bits < kNvfp4Bits; });
  if (small == order.begin() || small == order.end()) return clause;
  return fmt::format("{}; within 4.5 bits it is {}, with {}", clause, standings[*small].name,
                     outcome(standings[*small]));
}

Order featured(const Standings& standings, std::size_t most) {
  Order order = best_first(standings);
  std::stable_partition(order.begin(), order.end(),
                        [&](std::size_t i) { return standings[i].on_front; });
  const auto others = std::stable_partition(
      order.begin(), order.end(), [&](std::size_t i) { return standings[i].is_preset(); });
  std::sort(order.begin(), others);
  order.resize(std::min(order.size(), most));
  std::ranges::sort(order);
  return order;
}

}  // namespace fp4lab::report::html
