// The random Hadamard transform of section 1, in place on rows that hold a whole number of runs.
#pragma once

#include "oracle/exact.hpp"
#include "oracle/grid.hpp"
#include "oracle/scheme.hpp"

namespace fp4lab::oracle {

/// A run with any result that is not finite becomes all NaN.
void apply_hadamard(const Scheme& scheme, const Format& input_type, Grid<Fp32>& values);
void undo_hadamard(const Scheme& scheme, Grid<Fp32>& values);

}  // namespace fp4lab::oracle
