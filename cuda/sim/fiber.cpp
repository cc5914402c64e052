#include "sim/fiber.hpp"

#include <cstdint>
#include <cstring>

// Weak, so that they are null without the address sanitizer, which must be told of each change of
// stack.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* stack,
                                                             std::size_t bytes);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** old_stack,
                                                              std::size_t* old_bytes);
// NOLINTEND(readability-identifier-naming)

#ifndef FP4LAB_USES_UCONTEXT
// swapcontext makes a system call each time, and a product switches millions of times.
extern "C" void fp4lab_switch_stack(void** from, void* const* to);
asm(R"(
  .pushsection .text
  .globl fp4lab_switch_stack
  .hidden fp4lab_switch_stack
  .type fp4lab_switch_stack, @function
fp4lab_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .size fp4lab_switch_stack, . - fp4lab_switch_stack
  .popsection
)");
#endif

namespace fp4lab::gpu::sim {
namespace {

// Not a power of two, or the tops of all the stacks would share a few lines of the cache.
constexpr std::size_t kStackBytes = 96 * 1024 + 576;

thread_local Fiber* resumed = nullptr;

template <class Context>
void switch_stack(Context& from, Context& to) {
#ifdef FP4LAB_USES_UCONTEXT
  swapcontext(&from, &to);
#else
  fp4lab_switch_stack(&from, &to);
#endif
}

bool is_sanitized() {
  return __sanitizer_start_switch_fiber != nullptr;
}

}  // namespace

Fiber::Fiber(void (*body)())
    : body_(body), stack_(std::make_unique_for_overwrite<std::byte[]>(kStackBytes)) {
#ifdef FP4LAB_USES_UCONTEXT
  getcontext(&inside_);
  inside_.uc_stack.ss_sp = stack_.get();
  inside_.uc_stack.ss_size = kStackBytes;
  makecontext(&inside_, enter, 0);
#else
  // Six registers, where to go, and a null return address, which also aligns the stack as a call.
  const std::uintptr_t frame[8] = {0, 0, 0, 0, 0, 0, reinterpret_cast<std::uintptr_t>(enter), 0};
  inside_ = &stack_[kStackBytes - sizeof frame];
  std::memcpy(inside_, frame, sizeof frame);
#endif
}

void Fiber::enter() {
  Fiber& self = *resumed;
  if (is_sanitized())
    __sanitizer_finish_switch_fiber(nullptr, &self.outer_stack_, &self.outer_bytes_);
  self.body_();
}

void Fiber::resume() {
  void* saved = nullptr;
  resumed = this;
  if (is_sanitized()) __sanitizer_start_switch_fiber(&saved, stack_.get(), kStackBytes);
  switch_stack(outside_, inside_);
  if (is_sanitized()) __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

void Fiber::pause() {
  void* saved = nullptr;
  if (is_sanitized()) __sanitizer_start_switch_fiber(&saved, outer_stack_, outer_bytes_);
  switch_stack(inside_, outside_);
  if (is_sanitized()) __sanitizer_finish_switch_fiber(saved, &outer_stack_, &outer_bytes_);
}

}  // namespace fp4lab::gpu::sim
