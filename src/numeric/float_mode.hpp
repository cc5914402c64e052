#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace fp4lab::numeric {

/// Gives this thread IEEE's default arithmetic (nearest even, subnormals kept, no traps) until
/// the end of the scope. Callers such as PyTorch may have set flush-to-zero or another rounding.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // Only the SSE unit is used, and saving the x87 state too would take ten times as long.
  DefaultFloatMode() : saved_(_mm_getcsr()) {
    _mm_setcsr(_MM_MASK_MASK);
  }
  ~DefaultFloatMode() {
    _mm_setcsr(saved_);
  }

 private:
  unsigned saved_;
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() {
    std::fesetenv(&saved_);
  }

 private:
  std::fenv_t saved_{};
#endif
};

/// Pins a value to this point of the program. Compilers move arithmetic on registers across a
/// change of mode, so a function with no memory traffic passes its inputs and result through this.
template <class T>
T settled(T value) {
  const volatile T pinned = value;
  return pinned;
}

}  // namespace fp4lab::numeric
