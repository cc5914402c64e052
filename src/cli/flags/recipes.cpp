#include "cli/flags/recipes.hpp"

#include <fmt/format.h>

#include <set>

#include "cli/flags/flags.hpp"
#include "cli/flags/schemes.hpp"
#include "cli/terminal.hpp"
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

  void add_sweep(const Texts& texts) {
    const detail::RecipeSweep sweep = detail::recipe_sweep(texts);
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

/// Each recipe string with each of the changes.
Texts with_changes(const Texts& recipes, const Texts& changes) {
  require_few(recipes.size() * changes.size());
  Texts texts;
  for (const std::string& recipe : recipes) {
    const char* separator = recipe.empty() ? "" : recipe.find('=') == recipe.npos ? ":" : ",";
    for (const std::string& change : changes) texts.push_back(recipe + separator + change);
  }
  return texts;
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
    const std::string_view name = detail::operand_name(operand);
    const detail::SchemeSpec& spec = recipe.scheme(operand).spec();
    if (spec.rht > 0 && name.substr(name.find('.') + 1) == tensor)
      changes += transform_of(spec, name);
  }
  return changes;
}

/// The recipe string `base` with each combination of the flags that replace schemes.
Texts combinations(const std::string& base, const Arguments& arguments) {
  // A dy that nobody chose stays in BF16, and must not stop a transform of x and w.
  const bool dy_follows = base.empty() && !arguments.has(kAnyScheme) && !arguments.has(kDyScheme);
  Texts texts = {base};
  const auto apply = [&](const Flag& flag, std::string_view target, std::string_view partner) {
    if (!arguments.has(flag)) return;
    Texts changes;
    for (const Scheme& scheme : expand_schemes(arguments.all(flag))) {
      std::string& change = changes.emplace_back(fmt::format("{}={}", target, scheme.name()));
      if (scheme.spec().rht == 0 && !base.empty()) change += kept_transforms(Recipe(base), target);
      if (scheme.spec().rht > 0 && dy_follows && !partner.empty())
        change += transform_of(scheme.spec(), partner);
    }
    texts = with_changes(texts, changes);
  };
  apply(kAnyScheme, "all", "");
  apply(kXScheme, "x", "wgrad.dy");
  apply(kWScheme, "w", "dgrad.dy");
  apply(kDyScheme, "dy", "");
  return texts;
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
  Texts texts = arguments.has(kAnyRecipe) ? Texts() : combinations("", arguments);
  for (const Recipe& recipe : expand_recipes(arguments.all(kAnyRecipe))) {
    const Texts more = combinations(recipe.name(), arguments);
    texts.insert(texts.end(), more.begin(), more.end());
    require_few(texts.size());
  }
  if (texts.front().empty()) return {};
  RecipeList list;
  list.add_sweep(texts);
  return list.finish();
}

}  // namespace fp4lab::cli
