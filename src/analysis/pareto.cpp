#include "analysis/pareto.hpp"

#include <algorithm>

namespace fp4lab::detail {

void FiniteMean::add(double figure) {
  if (std::isfinite(figure)) {
    sum_ += figure;
    ++count_;
  } else if (std::isinf(figure)) {
    otherwise_ = figure;
  }
}

void mark_pareto_front(std::vector<Standing>& standings) {
  std::vector<Standing*> order;
  for (Standing& standing : standings) {
    standing.on_front = false;
    if (!std::isnan(standing.bits) && !std::isnan(standing.sqnr_db)) order.push_back(&standing);
  }
  std::ranges::sort(order, {},
                    [](const Standing* each) { return std::pair(each->bits, -each->sqnr_db); });
  const Standing* last = nullptr;
  for (Standing* each : order) {
    each->on_front = last == nullptr || each->sqnr_db > last->sqnr_db ||
                     (each->sqnr_db == last->sqnr_db && each->bits == last->bits);
    if (each->on_front) last = each;
  }
}

}  // namespace fp4lab::detail
