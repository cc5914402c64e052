#include "recipe/canonical.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "fp4lab/error.hpp"
#include "scheme/draft.hpp"

namespace fp4lab::detail {
namespace {

/// What follows a target's name: "=SCHEME" or ".key=value".
using Changes = std::vector<std::string>;

bool makes(const SchemeDraft& draft, const Scheme& scheme) {
  try {
    return Scheme(draft) == scheme;
  } catch (const SchemeError&) {
    return false;
  }
}

Changes changes_between(std::string_view start, const Scheme& end) {
  SchemeDraft draft = read_draft(start);
  const SchemeDraft wanted = draft_of(end);
  Changes changes;
  for (const Key& key : keys()) {
    const bool stays =
        draft.has(key.field) ? agree(key.field, draft.values, end.spec()) : !wanted.has(key.field);
    if (stays) continue;
    draft.copy(key.field, end.spec());
    changes.push_back(fmt::format(".{}={}", key.name, key.write(end.spec())));
  }
  return makes(draft, end) ? changes : Changes{"=" + end.name()};
}

bool is_shared(const std::string& change, const Target& target, std::span<const Changes> pending) {
  for (std::size_t i = 0; i < kOperandCount; ++i) {
    if (target.covers(i) && std::ranges::count(pending[i], change) == 0) return false;
  }
  return true;
}

Changes grouped(std::vector<Changes> pending) {
  Changes written;
  for (std::size_t operand = 0; operand < kOperandCount; ++operand) {
    while (!pending[operand].empty()) {
      const std::string change = pending[operand].front();
      const Target& widest = *std::ranges::find_if(targets(), [&](const Target& target) {
        return target.covers(operand) && is_shared(change, target, pending);
      });
      for (std::size_t i = 0; i < kOperandCount; ++i) {
        if (widest.covers(i)) std::erase(pending[i], change);
      }
      written.push_back(std::string(widest.name) + change);
    }
  }
  return written;
}

}  // namespace

std::string canonical_recipe_name(const RecipePreset& start, std::span<const Scheme> schemes) {
  for (const RecipePreset& preset : recipe_presets()) {
    if (std::ranges::equal(preset.schemes, schemes, {}, {}, &Scheme::name)) {
      return std::string(preset.name);
    }
  }
  std::vector<Changes> changes;
  for (std::size_t i = 0; i < kOperandCount; ++i) {
    changes.push_back(changes_between(start.schemes[i], schemes[i]));
  }
  const std::string lead = start.name == kPlainRecipe ? "" : std::string(start.name) + ':';
  return fmt::format("{}{}", lead, fmt::join(grouped(std::move(changes)), ","));
}

}  // namespace fp4lab::detail
