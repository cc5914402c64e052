#include "cli/recipes.hpp"

#include <fmt/format.h>

#include <set>

#include "cli/flags.hpp"
#include "cli/schemes.hpp"
#include "cli/terminal.hpp"
#include "scheme/braces.hpp"
#include "scheme/conflicts.hpp"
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
    std::size_t conflicts = 0;
    for (const std::string& text : texts) {
      try {
        const Recipe recipe(text);
        if (seen.insert(recipe.name()).second) recipes.push_back(recipe);
      } catch (const detail::SchemeConflict& conflict) {
        if (++conflicts == texts.size()) throw;
        skipped.push_back(std::string("skipped ") + conflict.what());
      }
    }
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

/// The operand `partner`, if there is one, takes the same Hadamard transform.
Texts assignments(std::string_view target, const Texts& values, std::string_view partner) {
  Texts changes;
  for (const Scheme& scheme : expand_schemes(values)) {
    changes.push_back(fmt::format("{}={}", target, scheme.name()));
    if (partner.empty() || scheme.spec().rht == 0) continue;
    changes.back() += fmt::format(",{0}.rht={1},{0}.signs={2}", partner, scheme.spec().rht,
                                  detail::write_signs(scheme.spec().signs));
  }
  return changes;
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
  for (const Recipe& recipe : expand_recipes(arguments.all(kAnyRecipe))) {
    texts.push_back(recipe.name());
  }
  if (texts.empty()) texts = {""};
  // A dy that nobody chose stays in BF16, and must not stop a transform of x and w.
  const bool dy_follows =
      texts.front().empty() && !arguments.has(kAnyScheme) && !arguments.has(kDyScheme);
  const auto apply = [&](const Flag& flag, std::string_view target, std::string_view partner) {
    if (!arguments.has(flag)) return;
    texts =
        with_changes(texts, assignments(target, arguments.all(flag), dy_follows ? partner : ""));
  };
  apply(kAnyScheme, "all", "");
  apply(kXScheme, "x", "wgrad.dy");
  apply(kWScheme, "w", "dgrad.dy");
  apply(kDyScheme, "dy", "");
  if (texts.front().empty()) return {};
  RecipeList list;
  list.add_sweep(texts);
  return list.finish();
}

}  // namespace fp4lab::cli
