// Statistics on stochastic rounding whose random bits are unknown.
#pragma once

#include <optional>

#include "check/diagnosis.hpp"
#include "check/trial.hpp"

namespace fp4lab::checking {

/// The chance that sound random bits fail any of the tests.
inline constexpr double kFalseAlarmRate = 1e-6;

/// Tests for bias and for repeated bits. Nothing if the dump passes.
std::optional<Diagnosis> test_random_bits(const Trial& trial);

}  // namespace fp4lab::checking
