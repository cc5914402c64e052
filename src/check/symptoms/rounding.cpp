// Codes that are nearly right.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "check/random_bits.hpp"
#include "check/symptom.hpp"

namespace fp4lab::checking {
namespace {

/// Claims what a more lenient theory accepts, if that is nearly all.
Index claim_under(Residual& residual, const Trial& lenient, Index least) {
  RunReader reader(lenient, Judge::Manner::hasty);
  const auto accepts = [&](const Piece& piece) {
    return reader.judge(piece.row * lenient.runs_across() + piece.col / kRun).worst() !=
           Outcome::wrong;
  };
  return claim_most_if_likely(residual, accepts, least);
}

std::optional<Diagnosis> narrow_rounding(Residual& residual) {
  constexpr Uncertainty kTwoRoundings = {2, DType::bf16};
  const Trial& trial = residual.trial;
  if (trial.with().element.format.mantissa_bits > 3) return {};
  Theory theory = trial.theory;
  theory.uncertainty = kTwoRoundings;
  const Trial lenient = *make_trial(*trial.subject, theory);
  // The finer the elements, the likelier it is that a stray code lies near a boundary.
  const Index count = claim_under(residual, lenient, 1 + trial.with().element.format.mantissa_bits);
  if (count == 0) return {};
  residual.level_is_wrong = lenient.level.outcome == Outcome::wrong;
  return Diagnosis{
      "last-bit", "something on the way was rounded to 16 bits, or should have been",
      "Keep the scale, its reciprocal and the product in FP32; or declare the rounding "
      "with --ulps 2 --ulps-of bf16.",
      fmt::format("The differences, in {}, all lie within two BF16 steps of a "
                  "boundary.",
                  residual.amount(count))};
}

std::optional<Diagnosis> undeclared_stochastic(Residual& residual) {
  Theory theory = residual.trial.theory;
  if (numeric::is_stochastic(theory.scheme.spec().rounding)) return {};
  if (2 * residual.survey.wrong < residual.trial.runs()) return {};
  if (!change_key(theory, &SchemeSpec::rounding, numeric::Rounding::stochastic)) return {};
  const std::optional<Trial> lenient = make_trial(*residual.trial.subject, theory);
  Residual claimed = residual;
  if (!lenient || claim_under(claimed, *lenient, 32) == 0 || test_random_bits(*lenient).fault)
    return {};
  residual.pieces = claimed.pieces;
  return Diagnosis{"config", "the rounding is stochastic",
                   "If that is meant, add round=stochastic to the scheme.",
                   "Each code is one of its value's two neighbours, with no bias."};
}

}  // namespace

Symptoms rounding_symptoms() {
  return {
      {Spread::values, narrow_rounding},
      {Spread::values, undeclared_stochastic},
  };
}

}  // namespace fp4lab::checking
