// The matrix instructions that work on registers: sm_120's `mma.sync` and Hopper's `wgmma`.
#pragma once

#include "ptx/memory.cuh"

namespace fp4lab::gpu::ptx {

/// Lanes 8i to 8i + 7 name the rows of matrix i, of 16 bytes each. Lane l receives word l % 4 of
/// row l / 4 of every matrix.
FP4LAB_DEVICE Words load_matrices(const void* row) {
  Words words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.word[0]), "=r"(words.word[1]), "=r"(words.word[2]), "=r"(words.word[3])
               : "r"(shared_address(row))
               : "memory");
  return words;
}

#define FP4LAB_MMA(SHAPE, KIND, SCALES, TYPES, SCALE_TYPE)                                        \
  asm volatile("mma.sync.aligned." SHAPE ".row.col.kind::" KIND ".block_scale.scale_vec::" SCALES \
               ".f32." TYPES ".f32." SCALE_TYPE                                                   \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3},"                 \
               " {%10}, {%12, %12}, {%11}, {%12, %12};"                                           \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                   \
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b[0]),       \
                 "r"(b[1]), "r"(a_scales), "r"(b_scales), "h"(std::uint16_t{0}))

/// One step on 16 by 8 outputs, with every byte and thread selector 0.
FP4LAB_DEVICE void scaled_mma(MmaKind kind, float (&d)[4], const Words& a, const std::uint32_t* b,
                              std::uint32_t a_scales, std::uint32_t b_scales) {
  if (kind == MmaKind::nvfp4) FP4LAB_MMA("m16n8k64", "mxf4nvf4", "4X", "e2m1.e2m1", "ue4m3");
  if (kind == MmaKind::mxfp4) FP4LAB_MMA("m16n8k64", "mxf4nvf4", "2X", "e2m1.e2m1", "ue8m0");
  if (kind == MmaKind::e4m3_e4m3) FP4LAB_MMA("m16n8k32", "mxf8f6f4", "1X", "e4m3.e4m3", "ue8m0");
  if (kind == MmaKind::e4m3_e5m2) FP4LAB_MMA("m16n8k32", "mxf8f6f4", "1X", "e4m3.e5m2", "ue8m0");
  if (kind == MmaKind::e5m2_e4m3) FP4LAB_MMA("m16n8k32", "mxf8f6f4", "1X", "e5m2.e4m3", "ue8m0");
  if (kind == MmaKind::e5m2_e5m2) FP4LAB_MMA("m16n8k32", "mxf8f6f4", "1X", "e5m2.e5m2", "ue8m0");
}

#undef FP4LAB_MMA

// In one statement, so that the compiler cannot touch `d` while the instruction is under way.
#define FP4LAB_WGMMA(TYPES)                                                  \
  asm volatile(                                                              \
      "{ .reg .pred adds; setp.ne.b32 adds, %6, 0;"                          \
      " wgmma.fence.sync.aligned;"                                           \
      " wgmma.mma_async.sync.aligned.m64n8k32.f32." TYPES                    \
      " {%0, %1, %2, %3}, %4, %5, adds, 1, 1;"                               \
      " wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "l"(a), "l"(b), "r"(1)                                               \
      : "memory")

/// One FP8 step of four warps on 64 by 8 outputs, from start to end.
FP4LAB_DEVICE void wgmma(MmaKind kind, float (&d)[4], std::uint64_t a, std::uint64_t b) {
  if (kind == MmaKind::e4m3_e4m3) FP4LAB_WGMMA("e4m3.e4m3");
  if (kind == MmaKind::e4m3_e5m2) FP4LAB_WGMMA("e4m3.e5m2");
  if (kind == MmaKind::e5m2_e4m3) FP4LAB_WGMMA("e5m2.e4m3");
  if (kind == MmaKind::e5m2_e5m2) FP4LAB_WGMMA("e5m2.e5m2");
}

#undef FP4LAB_WGMMA

}  // namespace fp4lab::gpu::ptx
