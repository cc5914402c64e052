// The faults of a product that can be tried out on a sample.
// To add one, write it in the file of its kind and list it at the end of that file.
#pragma once

#include "check/diagnosis.hpp"
#include "check/gemm/bound.hpp"
#include "check/gemm/sample.hpp"

namespace fp4lab::checking {

/// A product that the kernel may have computed in place of the right one.
struct Variant {
  Diagnosis diagnosis;
  std::function<void(Sample&)> change;
  bool mimics_alpha = false;  // so it is tried with the right alpha before any is fitted
  bool combines = false;      // it is also tried together with each of the others
};

using Variants = std::vector<Variant>;
using VariantSource = Variants (*)(const Claim& claim, const Sample& sample);

/// A fault that is known by a signature, or by simulating the sums.
using GemmSymptom = std::optional<Diagnosis> (*)(const Claim& claim, const Sample& sample,
                                                 const BoundSurvey& survey);

/// They are tried in this order, and the first that fits is the diagnosis.
struct GemmFaults {
  std::vector<GemmSymptom> evident{};
  std::vector<VariantSource> variants{};
  std::vector<GemmSymptom> specific{};
  std::vector<GemmSymptom> broad{};  // other faults can give these signs too
  /// These can hide within the bound, and so are tried on every product that no model gives.
  std::vector<VariantSource> subtle{};
};

GemmFaults known_faults();

using SideChange = std::function<void(Side&)>;

/// The fault in a, in b, and in both. The clause has a place for the operands' names.
void add_each(Variants& variants, const Diagnosis& diagnosis, const SideChange& in_a,
              const SideChange& in_b);

void add_missing_faults(GemmFaults& faults);
void add_misplaced_faults(GemmFaults& faults);
void add_narrow_faults(GemmFaults& faults);
void add_subnormal_faults(GemmFaults& faults);
void add_transform_faults(GemmFaults& faults);

/// Whether alpha times this gain is a known mistake.
Diagnosis wrong_alpha(const Claim& claim, const Sample& sample, double gain);

}  // namespace fp4lab::checking
