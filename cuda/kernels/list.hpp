// Every kernel. nvcc and the simulator each make their table from this one list.
#pragma once

#include <cstdint>

#include "kernels/arguments.hpp"

// The function, its arguments, its shared memory, its threads, and how many blocks of them must fit
// a multiprocessor, which bounds its registers.
#define FP4LAB_KERNELS(X)                                                 \
  X(find_maxima, QuantizeArguments, TileShared, kTileThreads, 4)          \
  X(quantize_rows, QuantizeArguments, BlockShared, kTileThreads, 4)       \
  X(quantize_tiles, QuantizeArguments, TileShared, kTileThreads, 3)       \
  X(quantize_any, QuantizeArguments, TileShared, kTileThreads, 1)         \
  X(dequantize_tiles, DequantizeArguments, DecodeShared, kTileThreads, 3) \
  X(sweep_conversions, SweepArguments, NoShared, kTileThreads, 1)         \
  X(pack_operand, PackArguments, NoShared, kTileThreads, 1)               \
  X(gemm_portable, GemmArguments, PortableShared, kTileThreads, 1)        \
  X(gemm_mma_sync, GemmArguments, MmaShared, kMmaThreads, 1)              \
  X(gemm_tcgen05, GemmArguments, Tcgen05Shared, kTcgen05Threads, 1)       \
  X(gemm_wgmma, GemmArguments, WgmmaShared, kWgmmaThreads, 1)             \
  X(write_alpha, GemmArguments, NoShared, 1, 1)                           \
  X(finish_sums, GemmArguments, NoShared, kTileThreads, 1)

namespace fp4lab::gpu {

struct NoShared {};

#define FP4LAB_ENUMERATOR(NAME, ...) NAME,
enum class Kernel : std::uint8_t { FP4LAB_KERNELS(FP4LAB_ENUMERATOR) };
#undef FP4LAB_ENUMERATOR

struct KernelEntry {
  const char* name;
  const void* function;
  int threads;
  int shared_bytes;
};

/// Defined only in a build with nvcc.
const KernelEntry& compiled_kernel(Kernel kernel);

}  // namespace fp4lab::gpu
