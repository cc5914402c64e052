#include "runtime/scratch.hpp"

#include "fp4lab/error.hpp"

namespace fp4lab::gpu {

void* Scratch::take_bytes(Index bytes) {
  if (bytes == 0) return nullptr;
  taken_.reserve(taken_.size() + 1);
  return taken_.emplace_back(gpu_.allocate(bytes));
}

Scratch::~Scratch() noexcept(false) {
  std::exception_ptr failure;
  for (void* memory : taken_) {
    try {
      gpu_.release(memory);
    } catch (const DeviceError&) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure && std::uncaught_exceptions() == exceptions_) std::rethrow_exception(failure);
}

}  // namespace fp4lab::gpu
