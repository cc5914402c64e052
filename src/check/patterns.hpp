// What can be said of differences that no fault explains.
#pragma once

#include "check/symptom.hpp"

namespace fp4lab::checking {

/// The residual must hold something.
Diagnosis unexplained(const Residual& residual);

/// The first few blocks of the residual, step by step.
std::vector<DifferingBlock> differing_blocks(const Residual& residual);

/// A sentence if the places, among `extent` of them, keep to a range or to a period; otherwise
/// nothing. `noun` is "row" or "column".
std::string describe_places(std::vector<Index> places, Index extent, std::string_view noun);

}  // namespace fp4lab::checking
