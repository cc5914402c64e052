// Error against size: the picture and the sentence that compare schemes as wholes.
#pragma once

#include <string>
#include <vector>

#include "analysis/pareto.hpp"
#include "report/html/document.hpp"
#include "report/ranking.hpp"

namespace fp4lab::report::html {

using Standings = std::vector<detail::Standing>;

/// `basis` says what the SQNR is taken over.
Section pareto_section(const Standings& standings, std::string_view basis);

/// The rest of a sentence that starts with "On 18 tensors, ". `kind` is "scheme" or "recipe".
std::string standings_clause(const Standings& standings, std::string_view kind);

/// Up to `most` of them, in their own order: the first presets, the front, and then the best.
Order featured(const Standings& standings, std::size_t most);

}  // namespace fp4lab::report::html
