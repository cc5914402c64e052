#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace fp4lab {

namespace detail {

[[nodiscard]] void* allocate_buffer(std::size_t bytes);
void free_buffer(void* memory) noexcept;

template <class T>
struct BufferAllocator {
  using value_type = T;

  BufferAllocator() = default;
  template <class U>
  BufferAllocator(const BufferAllocator<U>& /*other*/) noexcept {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_buffer(count * sizeof(T))); }
  void deallocate(T* memory, std::size_t /*count*/) noexcept { free_buffer(memory); }
  template <class U>
  void construct(U* at) noexcept {
    ::new (static_cast<void*>(at)) U;
  }

  friend bool operator==(BufferAllocator /*a*/, BufferAllocator /*b*/) { return true; }
};

}  // namespace detail

/// A vector for large results. It is aligned to a cache line, and `resize` leaves new items
/// uninitialised, because clearing them would cost a good part of the time to quantize.
template <class T>
using Buffer = std::vector<T, detail::BufferAllocator<T>>;

}  // namespace fp4lab
