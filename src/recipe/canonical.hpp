#pragma once

#include <span>
#include <string>

#include "recipe/presets.hpp"

namespace fp4lab::detail {

/// The name of the preset that has these six schemes, or else `start` with the changes that lead
/// to them, each for the widest set of operands that share it.
std::string canonical_recipe_name(const RecipePreset& start, std::span<const Scheme> schemes);

}  // namespace fp4lab::detail
