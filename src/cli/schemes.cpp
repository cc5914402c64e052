#include "cli/schemes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <optional>
#include <set>
#include <sstream>

#include "cli/terminal.hpp"
#include "fp4lab/error.hpp"
#include "scheme/catalog.hpp"
#include "scheme/suggest.hpp"

namespace fp4lab::cli {
namespace {

constexpr char kBetweenPieces = '\x1f';

std::optional<std::string> attached_scheme(const std::string& word) {
  for (const std::string_view flag : {"--scheme=", "-s=", "-s"}) {
    if (word.starts_with(flag) && word != "-s") return word.substr(flag.size());
  }
  return std::nullopt;
}

/// Whether a word that follows a scheme is another one, perhaps misspelt, and not a path.
bool looks_like_scheme(const std::string& word) {
  std::error_code ignored;
  if (word.starts_with('-') || std::filesystem::exists(word, ignored)) return false;
  const std::string start = word.substr(0, word.find(':'));
  if (start.find_first_of("./") != std::string::npos) return false;
  std::vector<std::string_view> names;
  for (const detail::Preset& preset : detail::presets()) names.push_back(preset.name);
  return start != word || !detail::suggestion(start, names).empty();
}

}  // namespace

std::string one_sweep(const std::vector<std::string>& pieces) {
  return fmt::format("{}", fmt::join(pieces, std::string_view(&kBetweenPieces, 1)));
}

std::vector<std::string> join_sweep_pieces(const std::vector<std::string>& words) {
  std::vector<std::string> joined;
  auto next = words.begin();
  const auto more = [&] { return next != words.end(); };
  while (more() && *next != "--") {
    const std::string& word = *next++;
    std::vector<std::string> pieces;
    if (const std::optional<std::string> first = attached_scheme(word)) {
      pieces.push_back(*first);
      while (more() && attached_scheme(*next)) pieces.push_back(*attached_scheme(*next++));
    } else if ((word == "-s" || word == "--scheme") && more()) {
      pieces.push_back(*next++);
      while (more() && looks_like_scheme(*next)) pieces.push_back(*next++);
    }
    if (pieces.empty()) {
      joined.push_back(word);
    } else {
      joined.insert(joined.end(), {"--scheme", one_sweep(pieces)});
    }
  }
  joined.insert(joined.end(), next, words.end());
  return joined;
}

std::vector<Scheme> expand_schemes(const std::vector<std::string>& values) {
  std::vector<Scheme> schemes;
  std::set<std::string> seen;
  std::vector<std::string> skipped;
  for (const std::string& value : values) {
    std::vector<std::string> pieces;
    std::istringstream stream(value);
    for (std::string piece; std::getline(stream, piece, kBetweenPieces);) pieces.push_back(piece);
    const Sweep sweep = expand_sweep(pieces);
    for (const std::string& reason : sweep.skipped) skipped.push_back("skipped " + reason);
    for (const Scheme& scheme : sweep.schemes) {
      if (seen.insert(scheme.name()).second) schemes.push_back(scheme);
    }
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
