#include "cli/flags/schemes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <sstream>

#include "cli/terminal.hpp"
#include "fp4lab/error.hpp"
#include "recipe/presets.hpp"
#include "scheme/catalog.hpp"
#include "scheme/suggest.hpp"

namespace fp4lab::cli {
namespace {

constexpr char kBetweenPieces = '\x1f';

struct SweepWord {
  std::string flag;
  std::optional<std::string> attached;
};

/// Nothing unless the word is a flag that takes schemes or recipes.
std::optional<SweepWord> sweep_word(const std::string& word) {
  const std::size_t equals = word.find('=');
  if (word == "-s") return SweepWord{"--scheme", std::nullopt};
  if (word.starts_with("-s")) return SweepWord{"--scheme", word.substr(equals == 2 ? 3 : 2)};
  const std::string flag = word.substr(0, equals);
  if (!flag.starts_with("--") || (!flag.ends_with("-scheme") && flag != "--recipe")) return {};
  if (equals == std::string::npos) return SweepWord{flag, std::nullopt};
  return SweepWord{flag, word.substr(equals + 1)};
}

/// Whether a word that follows a scheme is another one, perhaps misspelt, and not a path.
bool continues_sweep(const std::string& flag, const std::string& word) {
  std::error_code ignored;
  if (word.starts_with('-') || std::filesystem::exists(word, ignored)) return false;
  const std::string start = word.substr(0, word.find(':'));
  const bool recipes = flag == "--recipe";
  if (recipes && start.find('=') < start.find('/')) return true;
  if (start.find_first_of("./") != std::string::npos) return false;
  std::vector<std::string_view> names;
  for (const detail::RecipePreset& preset : detail::recipe_presets()) {
    if (recipes) names.push_back(preset.name);
  }
  for (const detail::Preset& preset : detail::presets()) names.push_back(preset.name);
  return start != word || !detail::suggestion(start, names).empty();
}

}  // namespace

std::string one_sweep(const std::vector<std::string>& pieces) {
  return fmt::format("{}", fmt::join(pieces, std::string_view(&kBetweenPieces, 1)));
}

std::vector<std::string> sweep_pieces(const std::string& value) {
  std::vector<std::string> pieces;
  std::istringstream stream(value);
  for (std::string piece; std::getline(stream, piece, kBetweenPieces);) pieces.push_back(piece);
  return pieces;
}

std::vector<std::string> join_sweep_pieces(const std::vector<std::string>& words) {
  std::vector<std::string> joined;
  auto next = words.begin();
  const auto more = [&] { return next != words.end(); };
  while (more() && *next != "--") {
    const std::string& word = *next++;
    const std::optional<SweepWord> first = sweep_word(word);
    if (!first || (!first->attached && !more())) {
      joined.push_back(word);
      continue;
    }
    std::vector<std::string> pieces = {first->attached ? *first->attached : *next++};
    for (; more(); ++next) {
      const std::optional<SweepWord> other = sweep_word(*next);
      if (first->attached && other && other->attached && other->flag == first->flag) {
        pieces.push_back(*other->attached);
      } else if (!first->attached && continues_sweep(first->flag, *next)) {
        pieces.push_back(*next);
      } else {
        break;
      }
    }
    joined.insert(joined.end(), {first->flag, one_sweep(pieces)});
  }
  joined.insert(joined.end(), next, words.end());
  return joined;
}

std::vector<Scheme> expand_schemes(const std::vector<std::string>& values) {
  std::vector<Scheme> schemes;
  std::set<std::string> seen;
  std::vector<std::string> skipped;
  for (const std::string& value : values) {
    const SchemeSweep sweep = expand_sweep(sweep_pieces(value));
    for (const std::string& reason : sweep.skipped) skipped.push_back("skipped " + reason);
    for (const Scheme& scheme : sweep.schemes) {
      if (seen.insert(scheme.name()).second) schemes.push_back(scheme);
    }
  }
  const auto idle = std::ranges::find_if(schemes, [](const Scheme& scheme) {
    const detail::SchemeSpec& spec = scheme.spec();
    return (spec.seed != 0 || spec.stream != 0) && !numeric::is_stochastic(spec.rounding);
  });
  if (idle != schemes.end()) {
    print_note("seed and stream drive stochastic rounding only, so they change nothing in " +
               idle->name() + "; a Hadamard transform takes its seed from signs=");
  }
  print_notes(skipped, "combinations without meaning were skipped");
  return schemes;
}

Scheme single_scheme(const std::string& value) {
  const std::vector<Scheme> schemes = expand_schemes({value});
  if (schemes.size() > 1) {
    throw SchemeError(
        fmt::format("this command takes one scheme, not a sweep of {}", schemes.size()));
  }
  return schemes.front();
}

}  // namespace fp4lab::cli
