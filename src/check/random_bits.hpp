// Statistics on stochastic rounding whose random bits are unknown.
#pragma once

#include <optional>

#include "check/diagnosis.hpp"
#include "check/trial.hpp"

namespace fp4lab::checking {

/// The chance that sound random bits fail any of the tests.
inline constexpr double kFalseAlarmRate = 1e-6;

/// Both are unset if the dump passes.
struct RandomBits {
  std::optional<Diagnosis> fault{};
  std::optional<Diagnosis> doubt{};  // a kernel without random bits would have passed too
};

/// Tests for bias and for repeated bits.
RandomBits test_random_bits(const Trial& trial);

}  // namespace fp4lab::checking
