// The rounding mode in which the vector kernels cut a sum by merely adding to it.
#pragma once

#include <cfenv>

#include "numeric/float_mode.hpp"

namespace fp4lab::detail {

/// Until the end of the scope, which restores the mode as DefaultFloatMode does.
class RoundingTowardZero : numeric::DefaultFloatMode {
 public:
  RoundingTowardZero() {
#if defined(__x86_64__)
    // fesetround would also change the x87 unit, which nothing restores.
    _MM_SET_ROUNDING_MODE(_MM_ROUND_TOWARD_ZERO);
#else
    std::fesetround(FE_TOWARDZERO);
#endif
  }
};

/// Not so under an emulator that ignores the rounding mode, as Valgrind does.
inline bool can_round_toward_zero() {
  const RoundingTowardZero rounding;
  return numeric::settled(numeric::settled(1.0F) + 0x1.8p-24F) == 1;
}

}  // namespace fp4lab::detail
