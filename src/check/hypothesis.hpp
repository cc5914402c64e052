// A suspected fault that can be undone. To add one, list it in a file of hypotheses/.
#pragma once

#include <functional>
#include <vector>

#include "check/diagnosis.hpp"
#include "check/judge.hpp"

namespace fp4lab::checking {

/// Hypotheses in one slot exclude each other. They are applied in this order.
enum class Slot : std::uint8_t {
  format,
  blocks,
  axis,
  transform,
  dialect,
  rule,
  rounding,
  view,
  encoding,
  code_scale,
  level,
  layout,
  nibbles,
};

/// How much of a dump the fault spoils, which decides when it is worth a try.
enum class Reach : std::uint8_t {
  some,
  all,
  all_and_costly,  // a try takes a pass over the input
};

/// What an accepted hypothesis rests on.
struct Evidence {
  Trial& with;
  const Trial* without;         // null if the dump's sizes do not fit then
  std::vector<Piece> mended{};  // as judged without it
};

struct Hypothesis {
  Slot slot;
  Reach reach;
  /// False if it means nothing for this theory.
  std::function<bool(Theory&)> apply;
  std::function<std::vector<Diagnosis>(const Evidence&)> diagnose;
  bool names_scheme = false;   // it changes the scheme and nothing else
  bool is_convention = false;  // some library does so on purpose
};

/// Of two that explain as much, the earlier is taken.
using Hypotheses = std::vector<Hypothesis>;

/// For a diagnosis that does not depend on the evidence.
inline auto always(const Diagnosis& diagnosis) {
  return [diagnosis](const Evidence& /*evidence*/) { return std::vector{diagnosis}; };
}

void add_placement_hypotheses(Subject& subject, Hypotheses& hypotheses);
void add_convention_hypotheses(Subject& subject, Hypotheses& hypotheses);
void add_arithmetic_hypotheses(Subject& subject, Hypotheses& hypotheses);
void add_level_hypotheses(Subject& subject, Hypotheses& hypotheses);
void add_scheme_hypotheses(Subject& subject, Hypotheses& hypotheses);
void add_input_hypotheses(Subject& subject, Hypotheses& hypotheses);

}  // namespace fp4lab::checking
