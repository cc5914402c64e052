// The kernels as nvcc builds them.
#include "kernels/all.hpp"

namespace fp4lab::gpu {

#define FP4LAB_ENTRY(NAME, ARGUMENTS, SHARED, THREADS, BLOCKS)     \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)    \
      fp4lab_##NAME(const __grid_constant__ ARGUMENTS arguments) { \
    extern __shared__ __align__(128) std::byte memory[];           \
    NAME(arguments, *reinterpret_cast<SHARED*>(memory));           \
  }
FP4LAB_KERNELS(FP4LAB_ENTRY)

const KernelEntry& compiled_kernel(Kernel kernel) {
#define FP4LAB_ROW(NAME, ARGUMENTS, SHARED, THREADS, BLOCKS) \
  {#NAME, reinterpret_cast<const void*>(fp4lab_##NAME), THREADS, sizeof(SHARED)},
  static const KernelEntry kEntries[] = {FP4LAB_KERNELS(FP4LAB_ROW)};
  return kEntries[static_cast<int>(kernel)];
}

}  // namespace fp4lab::gpu
