// Recipe strings.
#include "fp4lab/recipe.hpp"

#include "target.hpp"

void fp4lab::fuzz::exercise(std::string_view input) {
  require_name_parses_back(Recipe(input));
}
