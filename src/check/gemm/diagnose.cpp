#include "check/gemm/diagnose.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "check/tolerance.hpp"
#include "text/numbers.hpp"

namespace fp4lab::checking {
namespace {

constexpr Index kProbeOutputs = 16;

using Combination = std::vector<const Variant*>;

/// A sample, and which of its outputs are wrong as it stands.
struct Bench {
  Sample sample;
  std::vector<double> ratios = error_ratios(sample, sums_of(sample));
};

/// The gain with which the changed product explains the outputs: 1, or if `fits_gain` the best.
std::optional<double> explains(const Bench& bench, const Combination& variants, bool fits_gain,
                               bool is_probe) {
  Sample sample = bench.sample;
  for (const Variant* variant : variants) variant->change(sample);
  const std::vector<Sum> sums = sums_of(sample);
  const std::optional<double> gain = fits_gain ? fitted_gain(sample, sums) : 1;
  // Scales read from E8M0's padding are all alike, and an absurd gain can make up for them.
  if (!gain || (!variants.empty() && std::abs(std::log2(std::abs(*gain))) > 100)) return {};
  const std::vector<double> ratios = error_ratios(sample, sums, *gain, fits_gain);
  if (!are_typical(ratios)) return {};
  if (is_probe) return gain;

  // Outputs whose scales would lie outside the buffer prove nothing.
  Index wrong = 0;
  Index mended = 0;
  for (Index i = 0; i < sample.size(); ++i) {
    wrong += bench.ratios[i] > 1 ? 1 : 0;
    mended += bench.ratios[i] > 1 && !std::isnan(ratios[i]) ? 1 : 0;
  }
  return mended >= std::min<Index>(4, sample.size()) && 16 * mended >= wrong ? gain : std::nullopt;
}

/// In the order in which they are tried. The empty one leaves only alpha to be wrong.
std::vector<Combination> combinations_of(const Variants& variants, const Bench& whole) {
  std::vector<Combination> all;
  for (const Variant& variant : variants) {
    if (variant.mimics_alpha && explains(whole, {&variant}, false, false))
      all.push_back({&variant});
  }
  all.emplace_back();
  for (const Variant& variant : variants) {
    if (!variant.combines) all.push_back({&variant});
  }
  for (const Variant& variant : variants) {
    if (!variant.combines) continue;
    all.push_back({&variant});
    for (const Variant& other : variants) {
      if (!other.combines) all.push_back({&variant, &other});
    }
  }
  return all;
}

std::vector<Diagnosis> undo_faults(const std::vector<VariantSource>& sources, const Claim& claim,
                                   const Sample& sample, const BoundSurvey& survey) {
  const Bench whole = {sample};
  const Bench probe = {
      make_sample(claim, select_outputs(claim.problem.result(), kProbeOutputs, survey.suspects))};
  Variants variants;
  for (const auto source : sources) {
    std::ranges::move(source(claim, sample), std::back_inserter(variants));
  }
  // A gain of about 1 would explain any small fault, by the room that a fitted gain has to err.
  const double plain_gain = fitted_gain(sample, sums_of(sample)).value_or(0);
  const bool has_right_gain = std::abs(plain_gain - 1) < ulp_of(sample.output, 1) / 8;
  for (const Combination& combination : combinations_of(variants, whole)) {
    for (const bool fits_gain : {false, true}) {
      if (fits_gain ? has_right_gain : combination.empty()) continue;
      if (!explains(probe, combination, fits_gain, true)) continue;
      const std::optional<double> gain = explains(whole, combination, fits_gain, false);
      if (!gain) continue;
      std::vector<Diagnosis> found;
      for (const Variant* variant : combination) found.push_back(variant->diagnosis);
      if (fits_gain) found.push_back(wrong_alpha(claim, sample, *gain));
      found[0].add_evidence(fmt::format("So computed, the {} sampled agree.",
                                        text::counted(sample.size(), "output")));
      return found;
    }
  }
  return {};
}

Diagnosis unexplained_product(const Claim& claim, const Sample& sample, const BoundSurvey& survey) {
  const Extent result = claim.problem.result();
  Diagnosis diagnosis = {
      "unexplained", "the errors are larger than FP32 sums make, and no known fault explains them"};
  if (survey.beyond > 0) {
    diagnosis.clause =
        fmt::format("no known fault explains {}, of {}", text::counted(survey.beyond, "output"),
                    text::with_commas(result.size()));
    const WrongOutput& first = survey.wrong[0];
    diagnosis.evidence =
        fmt::format("Row {}, column {} is {} in place of {:.9g}.{} ", first.at.row, first.at.col,
                    text::exact(first.found), first.expected, describe_wrong_places(claim, survey));
  }
  const std::vector<Sum> sums = sums_of(sample);
  diagnosis.evidence +=
      fmt::format("In a sample, the relative error is {:.2g}", relative_error(sample, sums));
  if (const std::optional<double> gain = fitted_gain(sample, sums);
      gain && std::abs(*gain - 1) > 0.01) {
    diagnosis.evidence += fmt::format(", and the best gain is {:.3g}", *gain);
  }
  diagnosis.evidence += ".";
  return diagnosis;
}

}  // namespace

void add_each(Variants& variants, const Diagnosis& diagnosis, const SideChange& in_a,
              const SideChange& in_b) {
  const auto add = [&](std::string_view names, const SideChange& a, const SideChange& b) {
    Diagnosis named = diagnosis;
    named.clause = fmt::format(fmt::runtime(diagnosis.clause), names);
    variants.push_back({named, [=](Sample& sample) {
                          if (a) a(sample.a);
                          if (b) b(sample.b);
                        }});
  };
  if (in_a) add("a", in_a, {});
  if (in_b) add("b", {}, in_b);
  if (in_a && in_b) add("a and b", in_a, in_b);
}

GemmFaults known_faults() {
  GemmFaults faults;
  for (const auto add : {add_missing_faults, add_misplaced_faults, add_subnormal_faults,
                         add_narrow_faults, add_transform_faults}) {
    add(faults);
  }
  return faults;
}

std::vector<Diagnosis> diagnose_product(const Claim& claim, const Sample& sample,
                                        const BoundSurvey& survey) {
  const GemmFaults faults = known_faults();
  const auto first_of = [&](const std::vector<GemmSymptom>& symptoms) -> std::vector<Diagnosis> {
    for (const auto symptom : symptoms) {
      if (const std::optional<Diagnosis> sign = symptom(claim, sample, survey)) return {*sign};
    }
    return {};
  };
  std::vector<Diagnosis> found = first_of(faults.evident);
  if (found.empty()) found = undo_faults(faults.variants, claim, sample, survey);
  if (found.empty()) found = first_of(faults.specific);
  if (found.empty()) found = first_of(faults.broad);
  if (found.empty()) found = first_of({find_systematic_error});
  if (found.empty()) found.push_back(unexplained_product(claim, sample, survey));
  return found;
}

}  // namespace fp4lab::checking
