#include "recipe/sweep.hpp"

#include "scheme/conflicts.hpp"

namespace fp4lab::detail {

RecipeSweep recipe_sweep(const std::vector<std::string>& texts,
                         const std::vector<std::string>& origins) {
  RecipeSweep sweep;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    try {
      sweep.recipes.emplace_back(texts[i]);
    } catch (const SchemeConflict& conflict) {
      std::string& reason = sweep.skipped.emplace_back(conflict.what());
      if (!origins.empty()) reason.replace(0, reason.find(": "), origins[i]);
      if (sweep.skipped.size() == texts.size()) throw SchemeConflict(reason);
    }
  }
  return sweep;
}

}  // namespace fp4lab::detail
