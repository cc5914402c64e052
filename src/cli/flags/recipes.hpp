// Recipes on the command line, and the flags that change their operands.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "fp4lab/recipe.hpp"

namespace fp4lab::cli {

constexpr Flag recipe_flag(std::string_view help, Occurs occurs = Occurs::repeated) {
  return {"--recipe", "RECIPE", help, occurs};
}

inline constexpr Flag kXScheme = {"--x-scheme", "SCHEME", "The scheme of x, in Fprop and Wgrad",
                                  Occurs::repeated};
inline constexpr Flag kWScheme = {"--w-scheme", "SCHEME", "The scheme of w, in Fprop and Dgrad",
                                  Occurs::repeated};
inline constexpr Flag kDyScheme = {"--dy-scheme", "SCHEME", "The scheme of dy, in Dgrad and Wgrad",
                                   Occurs::repeated};

/// The recipes of these values of --recipe, without repeats. Notes what the sweeps skip.
std::vector<Recipe> expand_recipes(const std::vector<std::string>& values);

/// Every combination of --recipe or -s with the three flags above; empty if none is given.
std::vector<Recipe> chosen_recipes(const Arguments& arguments);

}  // namespace fp4lab::cli
