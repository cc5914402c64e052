// Block-scaled products on sm_100 and sm_103: one block, 128 by 128 sums in tensor memory, and one
// stage of four steps at a time. Experimental: it is written to be plainly ordered, not fast.
#pragma once

#include "kernels/epilogue.hpp"
#include "kernels/pack.hpp"

namespace fp4lab::gpu {

inline constexpr int kTcgen05Threads = 128;
inline constexpr int kTcgen05Steps = 4;
inline constexpr int kTcgen05Chunks = kTcgen05Steps * kStepBytes / 16;

// The columns of tensor memory: the sums, then four for each tile of a's scales, then b's.
inline constexpr int kScaleColumnsOfA = kTensorCoreSide;
inline constexpr int kScaleColumnsOfB = kScaleColumnsOfA + 4 * kTcgen05Steps;
inline constexpr int kTensorMemoryColumns = 256;

struct Tcgen05Operand {
  alignas(16) std::uint8_t codes[kTensorCoreSide * kTcgen05Chunks * 16];
  std::uint8_t scales[kTcgen05Steps * kScaleTileBytes];
};

struct Tcgen05Shared {
  union {
    Tcgen05Operand operands[2];
    SharedSums sums;
  };
  std::uint64_t barrier;
  std::uint32_t base;  // of the block's tensor memory
};

FP4LAB_DEVICE void fetch_tcgen05(const Packed& operand, int scale_tiles, Index top, Index stage,
                                 Tcgen05Operand& to) {
  FP4LAB_NO_UNROLL
  for (int item = ptx::thread(); item < kTensorCoreSide * kTcgen05Chunks; item += kTcgen05Threads) {
    const int row = item / kTcgen05Chunks;
    const int chunk = item % kTcgen05Chunks;
    copy_codes(&to.codes[core_offset(row, chunk, kTcgen05Chunks)], operand, top + row,
               (stage * kTcgen05Chunks + chunk) * 16);
  }
  copy_scales(to.scales, operand, top, stage * scale_tiles, scale_tiles);
}

/// By one thread: the stage's scales go to tensor memory, and its steps follow them in order.
FP4LAB_DEVICE void start_stage(MmaKind kind, int steps, bool adds, Tcgen05Shared& shared) {
  const auto column = [&](int offset) { return tensor_memory_address(shared.base, 0, offset); };
  const auto scales = [&](int side, int tile) {
    const std::uint8_t* first = &shared.operands[side].scales[tile * kScaleTileBytes];
    return tcgen05_descriptor(ptx::shared_address(first), 0, 128);
  };
  const auto codes = [&](int side, int step) {
    const std::uint8_t* first =
        &shared.operands[side].codes[core_offset(0, 2 * step, kTcgen05Chunks)];
    return tcgen05_descriptor(ptx::shared_address(first), 128, 128 * kTcgen05Chunks);
  };
  FP4LAB_NO_UNROLL
  for (int tile = 0; tile < scales_per_step(kind); ++tile) {
    ptx::tcgen05_copy_scales(column(kScaleColumnsOfA + 4 * tile), scales(0, tile));
    ptx::tcgen05_copy_scales(column(kScaleColumnsOfB + 4 * tile), scales(1, tile));
  }
  FP4LAB_NO_UNROLL
  for (int step = 0; step < steps; ++step) {
    const int scale = step * scales_per_step(kind);
    ptx::tcgen05_mma(kind, column(0), codes(0, step), codes(1, step),
                     tcgen05_instruction(kind, scale % 4), column(kScaleColumnsOfA + scale / 4 * 4),
                     column(kScaleColumnsOfB + scale / 4 * 4), adds || step > 0);
  }
  ptx::tcgen05_commit(&shared.barrier);
}

/// A stage takes microseconds. If it never ends, the launch fails instead of hanging.
FP4LAB_DEVICE void wait_for_stage(std::uint64_t* barrier, int parity) {
  constexpr std::uint64_t kMostNanoseconds = 5'000'000'000;
  ptx::sync_warp();  // or the other lanes could hold up the one that starts the stage
  const std::uint64_t start = ptx::nanoseconds();
  while (!ptx::barrier_try_wait(barrier, parity)) {
    if (ptx::nanoseconds() - start > kMostNanoseconds) ptx::trap();
  }
  ptx::sync_warp();
  ptx::tcgen05_fence_after_sync();
}

FP4LAB_DEVICE void gemm_tcgen05(const GemmArguments& arguments, Tcgen05Shared& shared) {
  if (!ptx::has(Feature::tcgen05)) return ptx::trap();
  const int thread = ptx::thread();
  const Place corner = output_corner(arguments, kTensorCoreSide, kTensorCoreSide);
  if (thread < kWarp) ptx::tcgen05_alloc(&shared.base, kTensorMemoryColumns);
  if (thread == 0) ptx::barrier_init(&shared.barrier);
  if (arguments.starts_from_c) load_first_sums<kTcgen05Threads>(arguments, corner, shared.sums);
  ptx::tcgen05_fence_before_sync();
  ptx::sync_block();
  ptx::tcgen05_fence_after_sync();

  // A warp reaches only its own quarter of the lanes, so thread t moves row t.
  const std::uint32_t own_lanes = tensor_memory_address(shared.base, thread / kWarp * kWarp, 0);
  if (arguments.starts_from_c) {
    for (int col = 0; col < kTensorCoreSide; col += 4) {
      ptx::tcgen05_store(own_lanes + col, ptx::load<Words>(&shared.sums.at[thread][col]));
    }
    ptx::sync_block();
  }

  const Index steps = arguments.packed_a.row_bytes / kStepBytes;
  for (Index stage = 0; stage * kTcgen05Steps < steps; ++stage) {
    const int scale_tiles = scales_per_step(arguments.kind);
    fetch_tcgen05(arguments.packed_a, scale_tiles, corner.row, stage, shared.operands[0]);
    fetch_tcgen05(arguments.packed_b, scale_tiles, corner.col, stage, shared.operands[1]);
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
    ptx::fence_async_proxy();
    ptx::tcgen05_fence_before_sync();
    ptx::sync_block();
    ptx::tcgen05_fence_after_sync();
    if (thread == 0) {
      const Index left = steps - stage * kTcgen05Steps;
      start_stage(arguments.kind, left < kTcgen05Steps ? static_cast<int>(left) : kTcgen05Steps,
                  arguments.starts_from_c || stage > 0, shared);
    }
    wait_for_stage(&shared.barrier, static_cast<int>(stage % 2));
  }

  for (int col = 0; col < kTensorCoreSide; col += 4) {
    ptx::store(&shared.sums.at[thread][col], ptx::tcgen05_load(own_lanes + col));
  }
  ptx::tcgen05_fence_before_sync();
  ptx::sync_block();
  ptx::tcgen05_fence_after_sync();
  if (thread < kWarp) ptx::tcgen05_dealloc(shared.base, kTensorMemoryColumns);
  store_sums<kTcgen05Threads>(arguments, corner, shared.sums);
}

}  // namespace fp4lab::gpu
