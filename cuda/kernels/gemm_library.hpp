// The two small kernels that go with a call of cuBLASLt.
#pragma once

#include "kernels/epilogue.hpp"

namespace fp4lab::gpu {

/// For the library to read, so that the host need not wait for the tensor scales.
FP4LAB_DEVICE void write_alpha(const GemmArguments& arguments, NoShared& /*shared*/) {
  *arguments.buffer = alpha_at(arguments, {});
}

/// For an epilogue that the library lacks. Its sums have a column for each packed row of b.
FP4LAB_DEVICE void finish_sums(const GemmArguments& arguments, NoShared& /*shared*/) {
  const Index cols = arguments.packed_b.rows;
  for (Index item = ptx::block() * kTileThreads + ptx::thread(); item < arguments.a.rows * cols;
       item += ptx::blocks() * kTileThreads) {
    const Place at = {item / cols, item % cols};
    if (!is_output(arguments, at)) continue;
    store_output(arguments, at, alpha_at(arguments, at), arguments.buffer[item]);
  }
}

}  // namespace fp4lab::gpu
