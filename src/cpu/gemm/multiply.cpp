#include "cpu/gemm/multiply.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/gemm/kernel.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

// This many packed rows of a stay in the second-level cache while the panels of b go by.
constexpr Index kRowsAtATime = 8 * simd::kRowMultiple;

std::unique_ptr<Kernel> make_kernel(const Problem& problem) {
  if (problem.instruction.datapath == Datapath::fp32) return make_fp32_kernel(problem);
  if (problem.instruction.datapath == Datapath::groups) return make_group_kernel(problem);
  return make_product_kernel(problem);
}

Range piece_of(Range whole, Index first, Index most) {
  return {first, std::min(most, whole.end() - first)};
}

void add_to(const float* addend, Index count, float* sums) {
  for (Index i = 0; i < count; ++i) sums[i] += addend[i];
}

/// One tile of the result under a model that rounds as it goes: split-K, promotion, the epilogue.
/// Each thread has its own.
class TileMultiplier {
 public:
  TileMultiplier(const Problem& problem, Route route)
      : problem_(problem), kernel_(route == Route::fast ? make_kernel(problem) : nullptr) {}

  /// Writes the tile's place in the row-major `result`.
  void multiply(Rect tile, ProductMemory result) {
    // Where b is packed only once, a few rows at a time are finished while they are in the cache.
    const Schedule& schedule = problem_.schedule;
    const bool is_one_stretch = kernel_ && schedule.run_depth == 0 &&
                                all_.size <= std::min(schedule.part_depth, most_depth());
    const Index most = is_one_stretch ? kRowsAtATime : tile.rows;
    for (Index row = tile.row; row < tile.row_end(); row += most) {
      start({row, tile.col, std::min(most, tile.row_end() - row), tile.cols});
      if (is_one_stretch) {
        const Index bytes = dtype_bytes(result.dtype);
        destination_ = {place_in(result), tile_.rows, tile_.cols * bytes,
                        problem_.result().cols * bytes};
      }
      add_parts();
      finish(result);
    }
  }

  /// How many multiply-adds the plain model has done.
  [[nodiscard]] Index plain_work() const { return plain_work_; }

 private:
  [[nodiscard]] Index most_depth() const {
    return round_down(kernel_->best_depth(), problem_.instruction.depth);
  }

  [[nodiscard]] std::byte* place_in(ProductMemory result) const {
    const Index first = tile_.row * problem_.result().cols + tile_.col;
    return &result.bytes[first * dtype_bytes(result.dtype)];
  }

  void start(Rect tile) {
    tile_ = tile;
    // An odd number of cache lines to a row spreads a column's sums over the cache's sets.
    padded_ = {round_up(tile.rows, multiple_.rows),
               round_up(tile.cols, multiple_.cols) | simd::kColMultiple};
    line_.assign(padded_.cols, 0);
  }

  void add_parts() {
    clear(total_);
    const bool starts_from_c = problem_.epilogue.c && !problem_.alpha.applies();
    for (Index row = 0; starts_from_c && row < tile_.rows; ++row) {
      read_row(*problem_.epilogue.c, tile_.row + row, tile_.col, tile_.cols,
               &total_[row * padded_.cols]);
    }
    const Index part_depth = problem_.schedule.part_depth;
    add_part(piece_of(all_, 0, part_depth), total_, !starts_from_c);
    for (Index k = part_depth; k < all_.end(); k += part_depth) {
      clear(part_);
      add_part(piece_of(all_, k, part_depth), part_, true);
      add_to(part_.data(), padded_.size(), total_.data());
    }
  }

  void clear(Buffer<float>& sums) const {
    sums.resize(padded_.size());
    std::memset(sums.data(), 0, sums.size() * sizeof(float));
  }

  void advance(Range ks, Buffer<float>& sums, bool is_zero) {
    if (!kernel_) {
      for (Index row = 0; row < tile_.rows; ++row) {
        for (Index col = 0; col < tile_.cols; ++col) advance_plainly({row, col}, ks, sums);
      }
      return;
    }
    const Index most = most_depth();
    for (Index k = ks.first; k < ks.end(); k += most) {
      const Range stretch = piece_of(ks, k, most);
      if (const std::pair b = {Range{tile_.col, tile_.cols}, stretch}; b != loaded_b_) {
        kernel_->load_b(b.first, b.second);
        loaded_b_ = b;
      }
      for (Index row = 0; row < tile_.rows; row += kRowsAtATime) {
        const Index rows = std::min(kRowsAtATime, tile_.rows - row);
        kernel_->load_a({tile_.row + row, rows}, stretch);
        unproven_.clear();
        kernel_->advance(
            {.sums = &sums[row * padded_.cols],
             .pitch = padded_.cols,
             .extent = {round_up(rows, multiple_.rows), round_up(tile_.cols, multiple_.cols)},
             .depth = stretch.size,
             .is_zero = is_zero && k == ks.first,
             .unproven = &unproven_,
             .destination = destination_});
        for (const simd::Position& at : unproven_) {
          advance_plainly({row + at.row, at.col}, stretch, sums);
        }
      }
    }
  }

  void advance_plainly(simd::Position at, Range ks, Buffer<float>& sums) {
    if (at.row >= tile_.rows || at.col >= tile_.cols) return;
    float& sum = sums[at.row * padded_.cols + at.col];
    sum = plain_steps(problem_, tile_.row + at.row, tile_.col + at.col, ks, sum);
    plain_work_ += ks.size;
  }

  void add_part(Range ks, Buffer<float>& sums, bool is_zero) {
    const Index run_depth = problem_.schedule.run_depth;
    if (run_depth == 0) return advance(ks, sums, is_zero);
    for (Index k = ks.first; k < ks.end(); k += run_depth) {
      clear(run_);
      advance(piece_of(ks, k, run_depth), run_, true);
      if (problem_.scales_runs()) {
        add_scaled_run(k, sums);
      } else {
        add_to(run_.data(), padded_.size(), sums.data());
      }
    }
  }

  void add_scaled_run(Index k, Buffer<float>& sums) {
    for (Index col = 0; col < tile_.cols; ++col) {
      line_[col] = problem_.b.inner_scale(tile_.col + col, k);
    }
    for (Index row = 0; row < tile_.rows; ++row) {
      const Index at = row * padded_.cols;
      simd::add_scaled_run(&run_[at], problem_.a.inner_scale(tile_.row + row, k), line_.data(),
                           tile_.cols, &sums[at]);
    }
  }

  /// The part of the epilogue that differs from row to row.
  void scale_and_add_c() {
    const Alpha& alpha = problem_.alpha;
    const Range cols{tile_.col, tile_.cols};
    for (Index row = tile_.row; row < tile_.row_end(); ++row) {
      float* sums = &total_[(row - tile_.row) * padded_.cols];
      if (alpha.varies_by_column()) {
        for (Index i = 0; i < cols.size; ++i) sums[i] *= alpha.at(row, cols.first + i);
      } else {
        const float factor = alpha.at(row, 0);
        for (Index i = 0; i < cols.size; ++i) sums[i] *= factor;
      }
      if (problem_.epilogue.c) {
        read_row(*problem_.epilogue.c, row, cols.first, cols.size, line_.data());
        add_to(line_.data(), cols.size, sums);
      }
    }
  }

  void finish(ProductMemory result) {
    const Alpha& alpha = problem_.alpha;
    const Epilogue& epilogue = problem_.epilogue;
    const bool is_uniform = !alpha.varies_by_row() && !alpha.varies_by_column() && !epilogue.c;
    if (alpha.applies() && !is_uniform) scale_and_add_c();
    if (epilogue.bias) read_row(*epilogue.bias, 0, tile_.col, tile_.cols, line_.data());
    simd::store_outputs({.sums = total_.data(),
                         .pitch = padded_.cols,
                         .extent = {tile_.rows, tile_.cols},
                         .factor = alpha.applies() && is_uniform ? alpha.at(0, 0) : 1,
                         .bias = epilogue.bias ? line_.data() : nullptr,
                         .rounds_to_bf16 = problem_.output == DType::bf16,
                         .out = place_in(result),
                         .out_pitch = problem_.result().cols,
                         .dtype = result.dtype});
  }

  const Problem& problem_;
  std::unique_ptr<Kernel> kernel_;  // none on the plain route, or if no kernel fits
  Extent multiple_ = kernel_ ? kernel_->multiple() : Extent{1, simd::kColMultiple};
  Range all_ = {0, round_up(problem_.depth(), problem_.instruction.depth)};
  std::pair<Range, Range> loaded_b_;  // its rows, and its stretch of K
  simd::Lines destination_;           // empty unless the tile is finished after one stretch
  Rect tile_;
  Extent padded_;
  Buffer<float> total_;
  Buffer<float> part_;
  Buffer<float> run_;
  Buffer<float> line_;
  std::vector<simd::Position> unproven_;
  Index plain_work_ = 0;
};

// A tile packs its rows of both operands anew, so large tiles are faster; they also take memory.
constexpr Extent kLargestTile = {1024, 512};
constexpr Index kLeastSide = 96;
constexpr Index kTilesPerThread = 4;

// Each output is a chain of its own, so the tiling cannot change a bit.
TileGrid choose_tiling(Extent result, Extent largest, Index threads) {
  Extent tiles{ceil_div(result.rows, largest.rows), ceil_div(result.cols, largest.cols)};
  const auto sides = [&] {
    return Extent{ceil_div(result.rows, tiles.rows), ceil_div(result.cols, tiles.cols)};
  };
  while (threads > 1 && tiles.size() < kTilesPerThread * threads &&
         std::max(sides().rows, sides().cols) > kLeastSide) {
    (sides().rows >= sides().cols ? tiles.rows : tiles.cols) *= 2;
  }
  return {result,
          {round_up(sides().rows, std::lcm(simd::kRowMultiple, simd::kGroupBlock.rows)),
           round_up(sides().cols, std::lcm(simd::kColMultiple, simd::kGroupBlock.cols))}};
}

}  // namespace

Index multiply(const Problem& problem, ProductMemory result, const Executor& executor,
               Route route) {
  const Extent extent = problem.result();
  if (extent.size() == 0) return 0;

  const bool exact = problem.instruction.datapath == Datapath::exact;
  const TileGrid tiling =
      choose_tiling(extent, exact ? kExactTile : kLargestTile, executor.most_threads());
  // Some tens of multiply-adds take as long as quantizing a value, which is the executor's unit of
  // cost.
  const Index cost = tiling.tile.size() * std::min<Index>(problem.depth() / 32 + 1, 1 << 10);
  if (exact) {
    executor.for_each(tiling.count(), cost,
                      [&](Index item) { multiply_exactly(problem, tiling.rect(item), result); });
    return 0;
  }
  std::atomic<Index> plain_work = 0;
  executor.run(tiling.count(), cost, [&](Items& items) {
    TileMultiplier multiplier(problem, route);
    for (Index item = items.take(); item >= 0; item = items.take()) {
      multiplier.multiply(tiling.rect(item), result);
    }
    plain_work += multiplier.plain_work();
  });
  return plain_work;
}

}  // namespace fp4lab::detail
