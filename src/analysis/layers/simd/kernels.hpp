// Sums over a run of a product's outputs. They take any count, and no array needs slack. Their bits
// are the same on every target.
#pragma once

#include "analysis/layers/output_error.hpp"

namespace fp4lab::detail::simd {

struct OutputRun {
  const float* floats = nullptr;  // the values are these, or else the next
  const double* doubles = nullptr;
  const double* reference = nullptr;
  const float* weights = nullptr;  // or none
  double* error_sums = nullptr;    // or none; each takes its output's error
  Index count = 0;
};

extern OutputSums (&sum_output_run)(const OutputRun& run);

/// Takes `subtrahends` from `values`.
extern Differences (&subtract_run)(float* values, const float* subtrahends, const float* originals,
                                   Index count);

}  // namespace fp4lab::detail::simd
