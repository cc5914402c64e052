#pragma once

#include <string>
#include <vector>

#include "fp4lab/recipe.hpp"

namespace fp4lab::detail {

struct RecipeSweep {
  std::vector<Recipe> recipes;
  std::vector<std::string> skipped;  // for each text without meaning, the reason
};

/// Throws SchemeError for a misspelling, and when no text has a meaning. If the texts were put
/// together for the user, `origins` has what to call each in a conflict.
RecipeSweep recipe_sweep(const std::vector<std::string>& texts,
                         const std::vector<std::string>& origins = {});

}  // namespace fp4lab::detail
