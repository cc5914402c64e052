// Loads, stores and asynchronous copies. Every address is aligned to the size that it moves.
#pragma once

#include "ptx/operands.hpp"

namespace fp4lab::gpu::ptx {

template <class T>
FP4LAB_DEVICE T load(const void* at) {
  return *static_cast<const T*>(at);
}

template <class T>
FP4LAB_DEVICE void store(void* at, T value) {
  *static_cast<T*>(at) = value;
}

/// From global memory that no thread of the launch writes.
FP4LAB_DEVICE Words load_16(const void* at) {
  Words words;
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.word[0]), "=r"(words.word[1]), "=r"(words.word[2]), "=r"(words.word[3])
               : "l"(__cvta_generic_to_global(at)));
  return words;
}

FP4LAB_DEVICE void store_16(void* at, const Words& words) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(__cvta_generic_to_global(at)), "r"(words.word[0]), "r"(words.word[1]),
                 "r"(words.word[2]), "r"(words.word[3])
               : "memory");
}

FP4LAB_DEVICE std::uint32_t shared_address(const void* at) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(at));
}

/// Starts a copy of 16 bytes to shared memory: of zeros, unless `present`.
FP4LAB_DEVICE void copy_async(void* to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
               : "memory");
}

FP4LAB_DEVICE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Until at most `Pending` of this thread's latest groups are still under way.
template <int Pending>
FP4LAB_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Shows this thread's writes to shared memory to the instructions that take descriptors.
FP4LAB_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace fp4lab::gpu::ptx
