// A theory applied to the subject: all that is needed to predict any part of the dump.
#pragma once

#include <memory>

#include "check/dump_reader.hpp"
#include "check/second_level.hpp"
#include "check/tolerance.hpp"

namespace fp4lab::checking {

/// Values are judged in runs of this many columns of a stored row.
inline constexpr Index kRun = 16;

struct Trial {
  Subject* subject;
  Theory theory;
  const TensorView* input;
  detail::Plan plan;
  std::optional<DumpReader> reader;  // none for a dump of values
  SecondLevel level;
  bool single_scale = false;
  /// False where a scale that is a power of two is so by chance, and so proves no exact factor.
  bool has_exact_powers = true;
  float value_gain = 1;  // on a dump of values

  const std::vector<float>* maxima = nullptr;         // of every block, once they are known
  std::shared_ptr<const QuantizedTensor> expected{};  // from the vector quantizer, once it has run

  [[nodiscard]] const numeric::Arithmetic& with() const { return plan.arithmetic; }
  [[nodiscard]] const Dump& dump() const { return subject->dump(); }
  [[nodiscard]] InputDoubt doubt() const { return {*input, plan, theory.uncertainty}; }
  [[nodiscard]] Index runs_across() const { return ceil_div(plan.stored.cols, kRun); }
  [[nodiscard]] Index runs() const { return plan.stored.rows * runs_across(); }

  /// Whether `expected` is just what the theory predicts.
  [[nodiscard]] bool is_plain() const;
};

/// Nothing if the dump's sizes do not fit the theory. The input must not be empty.
std::optional<Trial> make_trial(Subject& subject, const Theory& theory);

/// These make a pass over the input, unless that has been done.
void find_block_maxima(Trial& trial);
const QuantizedTensor& find_expected(Trial& trial);

}  // namespace fp4lab::checking
