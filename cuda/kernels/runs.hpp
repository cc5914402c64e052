// How a tile is shared among threads: each holds a run of 16 values of one row, or of one column.
#pragma once

#include "kernels/stored.hpp"

namespace fp4lab::gpu {

struct Run {
  float x[kRun];
};

FP4LAB_DEVICE Words four_of(const Run& run, int first) {
  const float* x = &run.x[first];
  return {{to_bits(x[0]), to_bits(x[1]), to_bits(x[2]), to_bits(x[3])}};
}

FP4LAB_DEVICE Place tile_corner(const TileGrid& tiles, Index tile) {
  const Index down = tile / tiles.across;
  return {down << (kTileBits - tiles.col_bits), (tile - down * tiles.across) << tiles.col_bits};
}

/// A tile has 2^this runs in a stored row.
FP4LAB_DEVICE int across_bits(const TileGrid& tiles, int side) {
  return (side == kByRow ? tiles.col_bits : kTileBits - tiles.col_bits) - kRunBits;
}

/// Where this thread's run starts, in the stored rows and columns of `side`.
FP4LAB_DEVICE Place run_place(const TileGrid& tiles, Place corner, int side) {
  const int bits = across_bits(tiles, side);
  const int row = ptx::thread() >> bits;
  const int col = (ptx::thread() & ((1 << bits) - 1)) * kRun;
  return side == kByRow ? Place{corner.row + row, corner.col + col}
                        : Place{corner.col + row, corner.row + col};
}

FP4LAB_DEVICE void load_vectors(const Matrix& matrix, Place at, Run& run) {
  const Index item = at.row * matrix.row_stride + at.col;
  if (matrix.dtype == DType::f32) {
    FP4LAB_UNROLL
    for (int i = 0; i < kRun; i += 4) {
      const Words words = ptx::load_16(matrix.data + 4 * (item + i));
      FP4LAB_UNROLL
      for (int j = 0; j < 4; ++j) run.x[i + j] = from_bits(words.word[j]);
    }
    return;
  }
  const Words words[2] = {ptx::load_16(matrix.data + 2 * item),
                          ptx::load_16(matrix.data + 2 * item + 16)};
  if (matrix.dtype == DType::bf16) {
    FP4LAB_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const std::uint32_t pair = words[i / 8].word[i / 2 % 4];
      run.x[i] = from_bits(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000U);
    }
  } else {
    FP4LAB_UNROLL
    for (int i = 0; i < kRun; ++i) {
      run.x[i] = ptx::cvt_f32_f16(words[i / 8].word[i / 2 % 4] >> i % 2 * 16);
    }
  }
}

/// Drops the first value and appends one. A loop over this need not be unrolled for the run to stay
/// in registers, which keeps the rare paths small.
FP4LAB_DEVICE void shift_in(Run& run, float last) {
  FP4LAB_UNROLL
  for (int i = 0; i + 1 < kRun; ++i) run.x[i] = run.x[i + 1];
  run.x[kRun - 1] = last;
}

/// Zeros beyond the matrix.
FP4LAB_DEVICE Run load_run(const Matrix& matrix, Place at) {
  Run run{};
  if (at.row >= matrix.rows || at.col >= matrix.cols) return run;
  if (matrix.has_vectors && at.col + kRun <= matrix.cols) {
    load_vectors(matrix, at, run);
    return run;
  }
  FP4LAB_NO_UNROLL
  for (Index col = at.col; col < at.col + kRun; ++col) {
    shift_in(run, col < matrix.cols ? load_value(matrix, {at.row, col}) : 0);
  }
  return run;
}

/// A tile in shared memory, through which rows become columns.
struct alignas(16) SharedTile {
  std::uint32_t bits[1 << kTileBits];

  /// Groups of four stay whole, and move so that neither side of a square tile meets a bank twice.
  FP4LAB_DEVICE static int swizzled(int item) {
    return item ^ ((item >> 3) & 12) ^ ((item >> 7) & 24);
  }

  FP4LAB_DEVICE static int column_item(const TileGrid& tiles, int i) {
    const Place at = run_place(tiles, {}, kByCol);
    return swizzled(((static_cast<int>(at.col) + i) << tiles.col_bits) + static_cast<int>(at.row));
  }

  FP4LAB_DEVICE void put_row(const Run& run) {
    FP4LAB_UNROLL
    for (int i = 0; i < kRun; i += 4) {
      ptx::store(&bits[swizzled(ptx::thread() * kRun + i)], four_of(run, i));
    }
  }

  FP4LAB_DEVICE void take_row(Run& run) const {
    FP4LAB_UNROLL
    for (int i = 0; i < kRun; i += 4) {
      const auto words = ptx::load<Words>(&bits[swizzled(ptx::thread() * kRun + i)]);
      FP4LAB_UNROLL
      for (int j = 0; j < 4; ++j) run.x[i + j] = from_bits(words.word[j]);
    }
  }

  FP4LAB_DEVICE void put_column(const TileGrid& tiles, const Run& run) {
    FP4LAB_UNROLL
    for (int i = 0; i < kRun; ++i) bits[column_item(tiles, i)] = to_bits(run.x[i]);
  }

  /// Waits for every `put_row`, and leaves the tile free for the next.
  FP4LAB_DEVICE void take_column(const TileGrid& tiles, Run& run) const {
    ptx::sync_block();
    FP4LAB_UNROLL
    for (int i = 0; i < kRun; ++i) run.x[i] = from_bits(bits[column_item(tiles, i)]);
    ptx::sync_block();
  }
};

}  // namespace fp4lab::gpu
