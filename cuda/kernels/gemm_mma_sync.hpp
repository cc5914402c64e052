// Block-scaled products on sm_120. Eight warps take 64 by 32 outputs each, while the next three
// stages of K are on their way to shared memory. Every output keeps its steps in ascending order.
#pragma once

#include "kernels/epilogue.hpp"
#include "kernels/pack.hpp"

namespace fp4lab::gpu {

inline constexpr int kMmaThreads = 256;
inline constexpr int kMmaStages = 4;
inline constexpr int kMmaStageSteps = 2;
inline constexpr int kMmaChunks = kMmaStageSteps * kStepBytes / 16;  // of 16 bytes, in a row

struct MmaOperand {
  Words codes[kTensorCoreSide * kMmaChunks];
  alignas(16) std::uint8_t scales[kMmaStageSteps * kScaleTileBytes];
};

struct MmaStage {
  MmaOperand a;
  MmaOperand b;
};

union MmaShared {
  MmaStage stages[kMmaStages];
  SharedSums sums;
};

/// A warp's 4 by 4 fragments of 16 by 8 outputs, and where they begin in the block's tile.
struct WarpSums {
  int top;
  int left;
  float fragment[4][4][4];
};

/// The eight rows of a matrix then lie in different banks.
FP4LAB_DEVICE int swizzled_chunk(int row, int chunk) {
  return row * kMmaChunks + (chunk ^ (row / 2 % kMmaChunks));
}

FP4LAB_DEVICE void fetch_operand(const Packed& operand, MmaKind kind, Index top, Index stage,
                                 MmaOperand& to) {
  FP4LAB_UNROLL
  for (int first = 0; first < kTensorCoreSide * kMmaChunks; first += kMmaThreads) {
    const int row = (first + ptx::thread()) / kMmaChunks;
    const int chunk = ptx::thread() % kMmaChunks;
    copy_codes(&to.codes[swizzled_chunk(row, chunk)], operand, top + row,
               (stage * kMmaChunks + chunk) * 16);
  }
  const int scales = kMmaStageSteps * scales_per_step(kind);
  copy_scales(to.scales, operand, top, stage * scales / 4, (scales + 3) / 4);
}

/// A row's scales from the `first` of those in shared memory on.
FP4LAB_DEVICE std::uint32_t scale_word(const MmaOperand& operand, int row, int first) {
  const int byte = first / 4 * kScaleTileBytes + row % 32 * 16 + row / 32 * 4;
  return ptx::load<std::uint32_t>(&operand.scales[byte]) >> first % 4 * 8;
}

template <MmaKind Kind>
FP4LAB_DEVICE void mma_step(const MmaStage& stage, int step, int first_scale, WarpSums& sums) {
  const int lane = ptx::lane();
  Words b[2];
  std::uint32_t b_scales[4];
  FP4LAB_UNROLL
  for (int j = 0; j < 4; ++j) {
    b_scales[j] = scale_word(stage.b, sums.left + 8 * j + lane / 4, first_scale);
    if (j % 2 != 0) continue;
    const int row = sums.left + 8 * j + lane % 8 + lane / 16 * 8;
    b[j / 2] = ptx::load_matrices(&stage.b.codes[swizzled_chunk(row, 2 * step + lane / 8 % 2)]);
  }
  FP4LAB_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int top = sums.top + 16 * i;
    const Words a =
        ptx::load_matrices(&stage.a.codes[swizzled_chunk(top + lane % 16, 2 * step + lane / 16)]);
    const std::uint32_t a_scales = scale_word(stage.a, top + lane / 4 + lane % 2 * 8, first_scale);
    FP4LAB_UNROLL
    for (int j = 0; j < 4; ++j) {
      ptx::scaled_mma(Kind, sums.fragment[i][j], a, &b[j / 2].word[j % 2 * 2], a_scales,
                      b_scales[j]);
    }
  }
}

template <MmaKind Kind>
FP4LAB_DEVICE void mma_all_steps(const GemmArguments& arguments, Place corner, MmaShared& shared,
                                 WarpSums& sums) {
  const Index steps = arguments.packed_a.row_bytes / kStepBytes;
  const Index stages = ceil_div(steps, kMmaStageSteps);
  // The first turns only fetch. Every turn commits a group, so that the count to wait for is fixed.
  FP4LAB_NO_UNROLL
  for (Index stage = 1 - kMmaStages; stage < stages; ++stage) {
    ptx::wait_for_copies<kMmaStages - 2>();
    // This stage has now arrived for all, and all have left the one whose memory is taken next.
    ptx::sync_block();
    if (const Index next = stage + kMmaStages - 1; next < stages) {
      MmaStage& to = shared.stages[next % kMmaStages];
      fetch_operand(arguments.packed_a, Kind, corner.row, next, to.a);
      fetch_operand(arguments.packed_b, Kind, corner.col, next, to.b);
    }
    ptx::commit_copies();
    if (stage < 0) continue;
    ptx::sync_warp();
    const int first_scale = static_cast<int>(stage * kMmaStageSteps * scales_per_step(Kind) % 4);
    FP4LAB_UNROLL
    for (int step = 0; step < kMmaStageSteps; ++step) {
      if (stage * kMmaStageSteps + step >= steps) break;
      mma_step<Kind>(shared.stages[stage % kMmaStages], step,
                     first_scale + step * scales_per_step(Kind), sums);
    }
  }
}

/// Calls `visit` with each sum in this lane's registers, and its place in shared memory.
template <class Visit>
FP4LAB_DEVICE void for_each_sum(WarpSums& sums, SharedSums& shared, Visit visit) {
  const int lane = ptx::lane();
  FP4LAB_UNROLL
  for (int n = 0; n < 64; ++n) {
    const int i = n / 16;
    const int j = n / 4 % 4;
    const int r = n % 4;
    visit(sums.fragment[i][j][r], shared.at[sums.top + 16 * i + lane / 4 + r / 2 * 8]
                                           [sums.left + 8 * j + lane % 4 * 2 + r % 2]);
  }
}

FP4LAB_DEVICE void gemm_mma_sync(const GemmArguments& arguments, MmaShared& shared) {
  if (!ptx::has(Feature::scaled_mma_sync)) return ptx::trap();
  const Place corner = output_corner(arguments, kTensorCoreSide, kTensorCoreSide);
  const int warp = ptx::thread() / kWarp;
  WarpSums sums = {warp / 4 * 64, warp % 4 * 32, {}};
  if (arguments.starts_from_c) {
    load_first_sums<kMmaThreads>(arguments, corner, shared.sums);
    ptx::sync_block();
    for_each_sum(sums, shared.sums, [](float& sum, const float& place) { sum = place; });
  }
  switch (arguments.kind) {
    case MmaKind::nvfp4:
      mma_all_steps<MmaKind::nvfp4>(arguments, corner, shared, sums);
      break;
    case MmaKind::mxfp4:
      mma_all_steps<MmaKind::mxfp4>(arguments, corner, shared, sums);
      break;
    case MmaKind::e4m3_e4m3:
      mma_all_steps<MmaKind::e4m3_e4m3>(arguments, corner, shared, sums);
      break;
    case MmaKind::e4m3_e5m2:
      mma_all_steps<MmaKind::e4m3_e5m2>(arguments, corner, shared, sums);
      break;
    case MmaKind::e5m2_e4m3:
      mma_all_steps<MmaKind::e5m2_e4m3>(arguments, corner, shared, sums);
      break;
    case MmaKind::e5m2_e5m2:
      mma_all_steps<MmaKind::e5m2_e5m2>(arguments, corner, shared, sums);
      break;
  }
  ptx::sync_block();
  for_each_sum(sums, shared.sums, [](const float& sum, float& place) { place = sum; });
  ptx::sync_block();
  store_sums<kMmaThreads>(arguments, corner, shared.sums);
}

}  // namespace fp4lab::gpu
