// Faults of the tensor scale.
#include <fmt/format.h>

#include <cmath>

#include "check/hypothesis.hpp"
#include "check/symptom.hpp"
#include "text/numbers.hpp"

namespace fp4lab::checking {
namespace {

constexpr const char* kForms =
    "A tensor scale multiplies when decoding. If it is meant as a divisor, give it with "
    "--global-scale.";
constexpr const char* kStoredAsReciprocal = "the tensor scale is stored as its reciprocal";

std::string figures(const Trial& trial) {
  const SecondLevel& level = trial.level;
  return fmt::format("As a multiplier it is {}, where the maximum {} gives {}.",
                     text::exact(level.stored), text::exact(level.amax),
                     text::exact(level.measured));
}

/// What a stored scale that is simply not the right one points to.
Diagnosis wrong_level(Trial& trial, bool was_used) {
  const SecondLevel& level = trial.level;
  const double ratio = double{level.stored} / level.measured;
  const std::string evidence = figures(trial);
  if (trial.dump().values) {
    return {"tensor-scale", "the values lack the tensor scale", "Multiply by it when decoding."};
  }
  if (!has_stored_level(trial.dump()) &&
      !(trial.single_scale && !trial.dump().scales.bytes.empty())) {
    return {"tensor-scale",
            was_used ? "no tensor scale was used" : "the dump lacks the tensor scale that was used",
            was_used ? "If that is meant, add global=none to the scheme."
                     : "Dump it too, or give it with --tensor-scale.",
            evidence};
  }
  if (level.amax == 0) {
    return {"zero-block", "an all-zero tensor has no usable tensor scale",
            "Use 1 where the maximum is 0.", evidence};
  }
  if (const std::optional<Diagnosis> spoilt = spoilt_level(trial)) return *spoilt;
  if (std::abs(ratio - 1) <= 0x1p-7) {
    return {"last-bit", "the tensor scale is off by as much as a rounding to 16 bits",
            "Compute it in FP32.", evidence};
  }
  // It may have been rounded to 16 bits, or typed with a few digits.
  if (!was_used && std::abs(double{level.stored} * level.measured - 1) <= 0x1p-6) {
    return {"reciprocal-tensor-scale", kStoredAsReciprocal, kForms, evidence};
  }
  if (!was_used && (ratio == 2 || ratio == 0.5)) {
    return {"wrong-format", "the tensor scale is off by a factor of two",
            "Look for a format with another exponent bias, such as FNUZ.", evidence};
  }
  if (!was_used) {
    return {"tensor-scale", "the stored tensor scale is not the one that was used",
            "Store the one that the codes were made with.", evidence};
  }
  const std::string declare = "if the kernel was given this scale, say so with --supplied-scale.";
  if (ratio < 1 && level.stored != 1) {
    return {
        "overflow",
        fmt::format("the tensor scale is too small by a factor of {:.4g}, so the largest values "
                    "are clipped",
                    1 / ratio),
        "Take the maximum over the whole tensor; " + declare, evidence};
  }
  return {"tensor-scale",
          level.stored == 1 ? "the tensor scale is fixed at 1"
                            : fmt::format("the tensor scale is {:.4g} times the scheme's", ratio),
          fmt::format("Divide the maximum by {:g}; {}", trial.with().range, declare), evidence};
}

auto setting(LevelUse use, LevelClaim claim) {
  return [=](Theory& theory) {
    const detail::SchemeSpec& spec = theory.scheme.spec();
    const bool acts =
        spec.global != detail::GlobalScale::none || spec.block == detail::kTensorBlock;
    const bool same_use = std::exchange(theory.level_use, use) == use;
    theory.level_claim = claim;
    return same_use ? claim != LevelClaim::right : acts;
  };
}

Hypothesis plain(LevelUse use, LevelClaim claim, const Diagnosis& diagnosis) {
  return {Slot::level, Reach::all, setting(use, claim), [=](const Evidence& evidence) {
            std::vector result = {diagnosis};
            if (evidence.with.reader) result[0].evidence = figures(evidence.with);
            return result;
          }};
}

Hypothesis unrelated(LevelUse use) {
  return {Slot::level, Reach::all, setting(use, LevelClaim::unrelated),
          [=](const Evidence& evidence) {
            return std::vector{wrong_level(evidence.with, use == LevelUse::stored)};
          }};
}

}  // namespace

void add_level_hypotheses(Subject& subject, Hypotheses& hypotheses) {
  const Diagnosis inverse = {"reciprocal-tensor-scale",
                             "the values were quantized with the reciprocal of the tensor scale",
                             kForms};
  hypotheses.push_back(plain(LevelUse::inverse, LevelClaim::right, inverse));
  hypotheses.push_back(plain(LevelUse::one, LevelClaim::right,
                             {"tensor-scale", "the values were quantized without the tensor scale",
                              "Divide by it before the block scales and codes are found."}));
  if (subject.settings().supplied_scale) {
    hypotheses.push_back(plain(
        LevelUse::measured, LevelClaim::right,
        {"tensor-scale", "the tensor scale comes from the input's maximum, and not from the caller",
         "Use the argument, or leave out --supplied-scale."}));
    return;
  }
  hypotheses.push_back(plain(
      LevelUse::measured, LevelClaim::reciprocal,
      {"reciprocal-tensor-scale",
       subject.dump().values ? "the values were decoded with the reciprocal of the tensor scale"
                             : kStoredAsReciprocal,
       kForms}));
  hypotheses.push_back(plain(LevelUse::inverse, LevelClaim::reciprocal, inverse));
  if (!subject.dump().values) hypotheses.push_back(unrelated(LevelUse::stored));
  hypotheses.push_back(unrelated(LevelUse::measured));
}

}  // namespace fp4lab::checking
