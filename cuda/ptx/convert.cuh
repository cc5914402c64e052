// Conversions. As in PTX, the first operand goes to the highest bits.
#pragma once

#include "ptx/operands.hpp"

namespace fp4lab::gpu::ptx {

FP4LAB_DEVICE std::uint32_t cvt_rn_x2(Narrow to, float a, float b) {
  std::uint16_t d;
  if (to == Narrow::e2m1) {
    asm("{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %1, %2; cvt.u16.u8 %0, pair; }"
        : "=h"(d)
        : "f"(a), "f"(b));
  } else if (to == Narrow::e4m3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(d) : "f"(a), "f"(b));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(d) : "f"(a), "f"(b));
  }
  return d;
}

FP4LAB_DEVICE std::uint32_t cvt_rs_x4(Narrow to, float a, float b, float e, float f,
                                      std::uint32_t random) {
  if (to == Narrow::e2m1) {
    std::uint16_t d;
    asm("cvt.rs.satfinite.e2m1x4.f32 %0, {%1, %2, %3, %4}, %5;"
        : "=h"(d)
        : "f"(a), "f"(b), "f"(e), "f"(f), "r"(random));
    return d;
  }
  std::uint32_t d;
  if (to == Narrow::e4m3) {
    asm("cvt.rs.satfinite.e4m3x4.f32 %0, {%1, %2, %3, %4}, %5;"
        : "=r"(d)
        : "f"(a), "f"(b), "f"(e), "f"(f), "r"(random));
  } else {
    asm("cvt.rs.satfinite.e5m2x4.f32 %0, {%1, %2, %3, %4}, %5;"
        : "=r"(d)
        : "f"(a), "f"(b), "f"(e), "f"(f), "r"(random));
  }
  return d;
}

FP4LAB_DEVICE std::uint32_t cvt_rz_ue8m0x2(float a, float b) {
  std::uint16_t d;
  asm("cvt.rz.satfinite.ue8m0x2.f32 %0, %1, %2;" : "=h"(d) : "f"(a), "f"(b));
  return d;
}

/// The two codes in the lowest bits of `pair`, as two FP16 values.
FP4LAB_DEVICE std::uint32_t cvt_f16x2(Narrow from, std::uint32_t pair) {
  const auto low = static_cast<std::uint16_t>(pair);
  std::uint32_t d;
  if (from == Narrow::e2m1) {
    asm("{ .reg .b8 pair, rest; mov.b16 {pair, rest}, %1; cvt.rn.f16x2.e2m1x2 %0, pair; }"
        : "=r"(d)
        : "h"(low));
  } else if (from == Narrow::e4m3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(d) : "h"(low));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(d) : "h"(low));
  }
  return d;
}

/// Of the lowest 16 bits.
FP4LAB_DEVICE float cvt_f32_f16(std::uint32_t half) {
  float d;
  asm("cvt.f32.f16 %0, %1;" : "=f"(d) : "h"(static_cast<std::uint16_t>(half)));
  return d;
}

}  // namespace fp4lab::gpu::ptx
