// Faults that a dump's sizes and padding show.
#pragma once

#include "check/diagnosis.hpp"
#include "check/trial.hpp"

namespace fp4lab::checking {

/// Sentences with the sizes that were expected and found.
std::string compare_sizes(const Dump& dump, const Scheme& scheme, const Shape& shape);

/// For a dump that fits no layout.
Diagnosis wrong_sizes(Subject& subject, const Scheme& scheme);

std::vector<Diagnosis> wrong_padding(const Trial& trial);

}  // namespace fp4lab::checking
