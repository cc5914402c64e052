// A function with a stack of its own, which can stop midway and be resumed on the same host thread.
#pragma once

#include <cstddef>
#include <memory>

#if !defined(__x86_64__) || !defined(__ELF__) || defined(FP4LAB_PORTABLE_FIBERS)
#include <ucontext.h>
#define FP4LAB_USES_UCONTEXT
#endif

namespace fp4lab::gpu::sim {

class Fiber {
 public:
  /// `body` must neither return nor throw. A fiber is simply dropped, wherever it has stopped.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = default;

  /// Returns when the fiber pauses.
  void resume();
  /// From within the fiber.
  void pause();

 private:
  static void enter();

#ifdef FP4LAB_USES_UCONTEXT
  using Context = ucontext_t;
#else
  using Context = void*;  // the stack pointer; the registers are on the stack
#endif

  void (*body_)();
  std::unique_ptr<std::byte[]> stack_;
  Context inside_{};
  Context outside_{};
  // For the address sanitizer.
  const void* outer_stack_ = nullptr;
  std::size_t outer_bytes_ = 0;
};

}  // namespace fp4lab::gpu::sim
