// The [[input]] tables of a study file.
#pragma once

#include "study/file.hpp"

namespace fp4lab::study {

/// Throws Mistake.
std::vector<Input> read_inputs(const Node& root, Measure measure);

}  // namespace fp4lab::study
