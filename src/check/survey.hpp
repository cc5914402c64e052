// A theory held against the whole dump.
#pragma once

#include <vector>

#include "check/runs.hpp"

namespace fp4lab::checking {

struct Survey {
  std::vector<Outcome> runs{};  // row by row
  Index close = 0;              // how many runs are
  Index wrong = 0;
  DumpCounts parts{};

  [[nodiscard]] bool is_exact() const { return close == 0 && wrong == 0; }
};

/// Compares bits alone, at the vector quantizer's speed where the theory allows it. Runs that
/// differ count as wrong, until `judge_differences` has seen them.
Survey compare_bits(Trial& trial);
void judge_differences(Trial& trial, Survey& survey);

/// Both steps, without counting parts.
Survey survey_dump(Trial& trial);

/// Up to `most` of the runs that are wrong, in order and spread over all of them.
std::vector<Index> spread_wrong_runs(const Survey& survey, Index most);

/// Item `i` of `count` that are spread over [0, total), with no period that a fault could share.
Index spread_index(Index i, Index count, Index total);

}  // namespace fp4lab::checking
