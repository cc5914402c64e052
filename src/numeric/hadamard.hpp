// The random Hadamard transform of one run of values, and its inverse.
#pragma once

#include <cstdint>

#include "numeric/philox.hpp"
#include "numeric/rounding.hpp"

namespace fp4lab::numeric {

inline constexpr int kLargestHadamard = 256;
inline constexpr std::uint32_t kTransformerEngineSigns = 0xD7E8U;

struct Hadamard {
  int size = 0;                                     // 0 is no transform
  std::uint32_t minus[kLargestHadamard / 32] = {};  // a set bit negates that value
  bool rounds_to_bf16 = false;
};

FP4LAB_HD inline void draw_signs(Hadamard& transform, std::uint64_t seed) {
  for (int counter = 0; counter < 2; ++counter) {
    const PhiloxWords words = philox(seed, counter, 0);
    for (int i = 0; i < 4; ++i) transform.minus[4 * counter + i] = words.word[i];
  }
}

FP4LAB_HD inline bool negates(const Hadamard& transform, int place) {
  return ((transform.minus[place / 32] >> (place % 32)) & 1U) != 0;
}

/// FP32(1 / sqrt(size)).
FP4LAB_HD inline float hadamard_gain(int size) {
  constexpr float kRootHalf = 0x1.6A09E6p-1F;
  const int stages = top_bit(size);
  return power_of_two(-(stages / 2)) * (stages % 2 == 0 ? 1.0F : kRootHalf);
}

FP4LAB_HD inline void apply_signs(const Hadamard& transform, float* run) {
  for (int i = 0; i < transform.size; ++i) run[i] = negates(transform, i) ? -run[i] : run[i];
}

FP4LAB_HD inline void mix(int size, float* run) {
  for (int stride = 1; stride < size; stride *= 2) {
    for (int i = 0; i < size; ++i) {
      if ((i & stride) != 0) continue;
      const float first = run[i];
      const float second = run[i + stride];
      run[i] = first + second;
      run[i + stride] = first - second;
    }
  }
  for (int i = 0; i < size; ++i) run[i] *= hadamard_gain(size);
}

FP4LAB_HD inline void hadamard_forward(const Hadamard& transform, float* run) {
  apply_signs(transform, run);
  mix(transform.size, run);
  if (!transform.rounds_to_bf16) return;
  for (int i = 0; i < transform.size; ++i) {
    if (is_finite(run[i])) run[i] = round_to(kBF16, run[i]);
  }
}

FP4LAB_HD inline void hadamard_inverse(const Hadamard& transform, float* run) {
  mix(transform.size, run);
  apply_signs(transform, run);
}

}  // namespace fp4lab::numeric
