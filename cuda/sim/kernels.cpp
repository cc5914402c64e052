// The kernels as the host's compiler builds them.
#include "kernels/all.hpp"
#include "sim/block.hpp"

namespace fp4lab::gpu::sim {

const SimulatedKernel& simulated_kernel(Kernel kernel) {
  // NOLINTBEGIN(bugprone-macro-parentheses): types cannot have any
#define FP4LAB_ROW(NAME, ARGUMENTS, SHARED, THREADS, BLOCKS)                         \
  {#NAME,                                                                            \
   [](const void* arguments, void* shared) {                                         \
     NAME(*static_cast<const ARGUMENTS*>(arguments), *static_cast<SHARED*>(shared)); \
   },                                                                                \
   THREADS, sizeof(SHARED)},
  // NOLINTEND(bugprone-macro-parentheses)
  static const SimulatedKernel kKernels[] = {FP4LAB_KERNELS(FP4LAB_ROW)};
  return kKernels[static_cast<int>(kernel)];
}

}  // namespace fp4lab::gpu::sim
