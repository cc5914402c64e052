// The named recipes, and the names that recipe strings give to sets of operands.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "fp4lab/recipe.hpp"

namespace fp4lab::detail {

inline constexpr std::size_t kOperandCount = 6;

struct RecipePreset {
  std::string_view name;
  std::string_view summary;
  std::array<std::string_view, kOperandCount> schemes;  // in the order of Operand
};

std::span<const RecipePreset> recipe_presets();

/// What a recipe string without a preset starts from.
inline constexpr std::string_view kPlainRecipe = "bf16";

struct Target {
  std::string_view name;
  unsigned operands;  // bit i is Operand i

  [[nodiscard]] bool covers(std::size_t operand) const { return (operands >> operand & 1U) != 0; }
};

/// The widest first.
std::span<const Target> targets();

/// As "wgrad.dy".
std::string_view operand_name(Operand operand);

}  // namespace fp4lab::detail
