#include "cli/flags/recipes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "cli/flags/flags.hpp"
#include "cli/flags/schemes.hpp"
#include "cli/terminal.hpp"
#include "fp4lab/error.hpp"
#include "recipe/presets.hpp"
#include "recipe/products.hpp"
#include "recipe/sweep.hpp"
#include "scheme/braces.hpp"
#include "scheme/values.hpp"

namespace fp4lab::cli {
namespace {

using Texts = std::vector<std::string>;

constexpr Flag kAnyRecipe = recipe_flag("");
constexpr Flag kAnyScheme = scheme_flag("", Occurs::repeated);
constexpr auto kSchemeTargets = std::to_array<std::pair<Flag, std::string_view>>(
    {{kAnyScheme, "all"}, {kXScheme, "x"}, {kWScheme, "w"}, {kDyScheme, "dy"}});

void require_few(std::size_t count) {
  constexpr std::size_t kMostRecipes = 10'000;
  if (count <= kMostRecipes) return;
  throw SchemeError(fmt::format("the sweep has {} recipes, and the limit is 10000", count));
}

/// Collects sweeps, each of which may skip what has no meaning as long as something is left.
struct RecipeList {
  std::vector<Recipe> recipes;
  std::set<std::string> seen;
  Texts skipped;

  void add_sweep(const Texts& texts, const Texts& origins = {}) {
    const detail::RecipeSweep sweep = detail::recipe_sweep(texts, origins);
    for (const Recipe& recipe : sweep.recipes) {
      if (seen.insert(recipe.name()).second) recipes.push_back(recipe);
    }
    for (const std::string& reason : sweep.skipped) skipped.push_back("skipped " + reason);
  }

  std::vector<Recipe> finish() {
    print_notes(skipped, "combinations without meaning were skipped");
    return std::move(recipes);
  }
};

/// A recipe string, and the flags that it stands for.
struct Composed {
  std::string text;
  std::string flags;
};

/// Each recipe with each of the changes.
std::vector<Composed> with_changes(const std::vector<Composed>& recipes,
                                   const std::vector<Composed>& changes) {
  require_few(recipes.size() * changes.size());
  std::vector<Composed> all;
  for (const auto& [text, flags] : recipes) {
    const char* separator = text.empty() ? "" : text.find('=') == text.npos ? ":" : ",";
    for (const Composed& change : changes) {
      all.push_back(
          {text + separator + change.text, flags + (flags.empty() ? "" : " ") + change.flags});
    }
  }
  return all;
}

/// "x", "w" or "dy".
std::string_view tensor_of(Operand operand) {
  const std::string_view name = detail::operand_name(operand);
  return name.substr(name.find('.') + 1);
}

std::string transform_of(const detail::SchemeSpec& spec, std::string_view operand) {
  return fmt::format(",{0}.rht={1},{0}.signs={2}", operand, spec.rht,
                     detail::write_signs(spec.signs));
}

/// Changes that give the recipe's Hadamard transforms back to the operands that a scheme without
/// one has replaced. Otherwise no scheme could stand in for one side of a transformed product.
std::string kept_transforms(const Recipe& recipe, std::string_view tensor) {
  std::string changes;
  for (std::size_t i = 0; i < detail::kOperandCount; ++i) {
    const auto operand = static_cast<Operand>(i);
    const detail::SchemeSpec& spec = recipe.scheme(operand).spec();
    if (spec.rht > 0 && tensor_of(operand) == tensor)
      changes += transform_of(spec, detail::operand_name(operand));
  }
  return changes;
}

/// Changes that give a tensor's Hadamard transform to those of its partners that no flag chooses.
/// They stay in BF16, and the transform cancels.
std::string followed_transforms(const detail::SchemeSpec& spec, std::string_view tensor,
                                const Arguments& arguments) {
  std::string changes;
  for (const auto& [name, left, right] : detail::kProducts) {
    if (tensor != tensor_of(left) && tensor != tensor_of(right)) continue;
    const Operand partner = tensor == tensor_of(left) ? right : left;
    const bool is_chosen = std::ranges::any_of(kSchemeTargets, [&](const auto& row) {
      return arguments.has(row.first) && (row.second == "all" || row.second == tensor_of(partner));
    });
    if (!is_chosen) changes += transform_of(spec, detail::operand_name(partner));
  }
  return changes;
}

/// The recipe string `base` with each combination of the flags that replace schemes.
std::vector<Composed> combinations(const std::string& base, const Arguments& arguments) {
  std::vector<Composed> all = {{base, base.empty() ? "" : "--recipe " + base}};
  for (const auto& [flag, target] : kSchemeTargets) {
    if (!arguments.has(flag)) continue;
    std::vector<Composed> changes;
    for (const Scheme& scheme : expand_schemes(arguments.all(flag))) {
      std::string change = fmt::format("{}={}", target, scheme.name());
      const detail::SchemeSpec& spec = scheme.spec();
      if (spec.rht == 0 && !base.empty()) change += kept_transforms(Recipe(base), target);
      if (spec.rht > 0 && base.empty()) change += followed_transforms(spec, target, arguments);
      changes.push_back({change, fmt::format("{} {}", flag.name, scheme.name())});
    }
    all = with_changes(all, changes);
  }
  return all;
}

}  // namespace

std::vector<Recipe> expand_recipes(const std::vector<std::string>& values) {
  RecipeList list;
  for (const std::string& value : values) {
    list.add_sweep(detail::expand_braces(sweep_pieces(value)));
  }
  return list.finish();
}

std::vector<Recipe> chosen_recipes(const Arguments& arguments) {
  if (arguments.has(kAnyRecipe) && arguments.has(kAnyScheme)) {
    throw InputError(
        "--scheme would replace every operand of --recipe; give one of them, or list the scheme "
        "as --recipe all=SCHEME");
  }
  Texts texts;
  Texts origins;
  const auto add = [&](const std::string& base) {
    for (Composed& each : combinations(base, arguments)) {
      texts.push_back(std::move(each.text));
      origins.push_back(std::move(each.flags));
    }
    require_few(texts.size());
  };
  if (!arguments.has(kAnyRecipe)) add("");
  for (const Recipe& recipe : expand_recipes(arguments.all(kAnyRecipe))) add(recipe.name());
  if (texts.front().empty()) return {};
  RecipeList list;
  list.add_sweep(texts, origins);
  return list.finish();
}

}  // namespace fp4lab::cli
