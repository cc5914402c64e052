#include "fp4lab/buffer.hpp"

#include <sys/mman.h>

#include <cstdlib>

namespace fp4lab::detail {

void* allocate_buffer(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  constexpr std::size_t kHugePage = std::size_t{1} << 21;
  const bool large = bytes >= 2 * kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? kHugePage : kCacheLine, bytes) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  // Faulting a result in 4 KiB at a time costs about as much as computing it.
  if (large) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void free_buffer(void* memory) noexcept {
  std::free(memory);
}

}  // namespace fp4lab::detail
