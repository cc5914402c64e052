#pragma once

#include <cstdio>
#include <cstdlib>

#include "fp4lab/error.hpp"

namespace fp4lab::fuzz {

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

/// For a scheme or a recipe.
template <class Parsed>
void require_name_parses_back(const Parsed& parsed) {
  try {
    const Parsed again(parsed.name());
    require(again == parsed && again.name() == parsed.name(), "a name keeps its meaning");
  } catch (const Error& error) {
    require(false, error.what());
  }
}

}  // namespace fp4lab::fuzz
