#include <fmt/format.h>

#include <unordered_set>

#include "fp4lab/scheme.hpp"
#include "scheme/braces.hpp"
#include "scheme/conflicts.hpp"

namespace fp4lab {

SchemeSweep expand_sweep(std::span<const std::string> pieces) {
  const std::vector<std::string> texts = detail::expand_braces(pieces);
  SchemeSweep sweep;
  std::unordered_set<std::string> seen;
  for (const std::string& text : texts) {
    try {
      const Scheme scheme(text);
      if (seen.insert(scheme.name()).second) sweep.schemes.push_back(scheme);
    } catch (const detail::SchemeConflict& conflict) {
      if (texts.size() == 1) throw;
      sweep.skipped.emplace_back(conflict.what());
    }
  }
  if (sweep.schemes.empty()) {
    throw SchemeError(fmt::format("none of the sweep's {} schemes has a meaning; the first is {}",
                                  texts.size(), sweep.skipped.front()));
  }
  return sweep;
}

SchemeSweep expand_sweep(std::string_view text) {
  const std::string piece(text);
  return expand_sweep(std::span(&piece, 1));
}

}  // namespace fp4lab
