// What a study compares: a scheme or a recipe.
#pragma once

#include <string>
#include <vector>

#include "fp4lab/recipe.hpp"

namespace fp4lab::study {

struct Candidate {
  std::string name;
  std::vector<Scheme> schemes;  // one, or a recipe's six

  explicit Candidate(const Scheme& scheme) : name(scheme.name()), schemes{scheme} {}
  explicit Candidate(const Recipe& recipe);
  /// From one scheme or six. Throws SchemeError if six make no recipe.
  static Candidate of(const std::vector<Scheme>& schemes);

  /// A lone scheme serves every operand. Throws SchemeError if it cannot.
  [[nodiscard]] Recipe recipe() const;
};

}  // namespace fp4lab::study
