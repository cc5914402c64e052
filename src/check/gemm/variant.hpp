// The faults of a product that can be tried out on a sample.
#pragma once

#include "check/diagnosis.hpp"
#include "check/gemm/bound.hpp"
#include "check/gemm/sample.hpp"

namespace fp4lab::checking {

/// A product that the kernel may have computed in place of the right one.
struct Variant {
  Diagnosis diagnosis;
  std::function<void(Sample&)> change;
};

using Variants = std::vector<Variant>;

/// Scales read in another layout, at another offset, or from another group.
Variants misplaced_scales(const Claim& claim);
Variants swapped_nibbles(const Claim& claim);
Variants missing_addends(const Claim& claim);
/// The end of K that fits the sample best, if it has one.
Variants dropped_tail(const Sample& sample);
/// Operands that were decoded into 16 bits.
Variants narrow_operands();

/// Whether alpha times this gain is a known mistake.
Diagnosis wrong_alpha(const Claim& claim, const Sample& sample, double gain);

/// Faults that are known by a signature, or by simulating the sums.
using GemmSymptom = std::optional<Diagnosis>(const Claim&, const Sample&, const BoundSurvey&);
GemmSymptom blank_output, cut_output, blank_region, leaking_padding, narrow_sums,
    narrow_accumulator, one_sided_transform;

}  // namespace fp4lab::checking
