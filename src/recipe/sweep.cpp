#include "recipe/sweep.hpp"

#include "scheme/conflicts.hpp"

namespace fp4lab::detail {

RecipeSweep recipe_sweep(const std::vector<std::string>& texts) {
  RecipeSweep sweep;
  for (const std::string& text : texts) {
    try {
      sweep.recipes.emplace_back(text);
    } catch (const SchemeConflict& conflict) {
      sweep.skipped.emplace_back(conflict.what());
      if (sweep.skipped.size() == texts.size()) throw;
    }
  }
  return sweep;
}

}  // namespace fp4lab::detail
