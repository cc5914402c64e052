// Cutting a matrix into pieces that fit the cache.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "cpu/quantize/simd/kernels.hpp"
#include "fp4lab/buffer.hpp"
#include "tensor/plan.hpp"

namespace fp4lab::detail {

/// One thread's working array, with the slack that the kernels need. It only ever grows.
template <class T>
class Scratch {
 public:
  /// Room for `count` items. What was there before is kept.
  T* fit(Index count) {
    const auto wanted = static_cast<std::size_t>(round_up(count, simd::kBatch) + simd::kSlack);
    if (items_.size() < wanted) items_.resize(wanted, T{});
    return items_.data();
  }

  [[nodiscard]] T* data() { return items_.data(); }
  [[nodiscard]] const T* data() const { return items_.data(); }
  T operator[](Index i) const { return items_[i]; }

 private:
  Buffer<T> items_;
};

template <class T>
void copy_rows(const T* in, Index in_pitch, Extent extent, T* out, Index out_pitch) {
  if (in_pitch == extent.cols && out_pitch == extent.cols) extent = {1, extent.size()};
  for (Index row = 0; row < extent.rows; ++row) {
    std::memcpy(out + row * out_pitch, in + row * in_pitch, extent.cols * sizeof(T));
  }
}

/// A rectangle of the stored matrix, as it lies in scratch memory.
struct Tile {
  Rect rect;
  Index pitch = 0;   // values from one row to the next; those beyond `rect` are zero
  Extent block;      // the plan's, but padded if it spans a whole row
  Rect blocks;       // the blocks that `rect` meets, in the plan's grid of blocks
  Index across = 0;  // the pitch of an array with one item a block, padding included

  [[nodiscard]] Index size() const { return rect.rows * pitch; }
  [[nodiscard]] Index block_count() const { return blocks.rows * across; }
};

/// `rect` as a tile that lies within one block.
Tile single_block_tile(const Rect& rect);

/// `rect` among blocks of this size, with a pitch that is a multiple of `col_unit`.
Tile tile_of(const Rect& rect, Extent block, Index col_unit);

class Tiling {
 public:
  /// Tiles of whole blocks wherever those fit. Their size depends on the plan alone.
  static Tiling for_blocks(const Plan& plan);
  /// For work that needs no block in one piece.
  static Tiling for_values(const Plan& plan, Extent block);

  /// Stacks tiles for a tensor whose memory runs down the tiles' columns. Each tile then consists
  /// of strips that are the tiles from before.
  void suit_memory_of(const TensorView& tensor, const Plan& plan);

  [[nodiscard]] bool has_whole_blocks() const { return whole_blocks_; }
  [[nodiscard]] bool has_whole_rows() const { return count_.cols == 1; }
  [[nodiscard]] Index strip_rows() const { return strip_rows_; }
  /// A tile's pitch is a multiple of it.
  [[nodiscard]] Index col_unit() const { return col_unit_; }
  [[nodiscard]] Index count() const { return count_.size(); }
  [[nodiscard]] Index tile_values() const { return tile_.size(); }
  [[nodiscard]] Tile tile(Index index) const;
  /// Empty past the last tile.
  [[nodiscard]] Rect rect(Index index) const;

 private:
  Tiling(const Plan& plan, Extent block, bool wants_whole_blocks);

  Extent area_;
  Extent block_;
  Extent tile_;
  Extent count_;
  Index col_unit_ = 1;
  Index strip_rows_ = 1;
  bool whole_blocks_ = false;
  bool down_first_ = false;
};

/// Gives each value of the tile its block's item. `per_block` has the pitch `tile.across`.
simd::Spread spread_blocks(const Tile& tile, const float* per_block, Scratch<float>& scratch);

/// The tensor scale of a tile's blocks, laid out for the kernels.
class TileTensorScales {
 public:
  /// `tensor_scales` has one for all, or one for each row of the tile. It must outlive the result.
  simd::TensorScales spread(const Tile& tile, std::span<const numeric::TensorScale> tensor_scales) {
    if (tensor_scales.size() == 1)
      return {&tensor_scales[0].amax, &tensor_scales[0].encode, &tensor_scales[0].decode, false};
    const auto fill = [&](Scratch<float>& scratch, float numeric::TensorScale::*member) {
      float* out = scratch.fit(tile.block_count());
      for (Index row = 0; row < tile.rect.rows; ++row) {
        std::fill_n(out + row * tile.across, tile.across, tensor_scales[row].*member);
      }
      return out;
    };
    return {fill(amax_, &numeric::TensorScale::amax), fill(encode_, &numeric::TensorScale::encode),
            fill(decode_, &numeric::TensorScale::decode), true};
  }

 private:
  Scratch<float> amax_;
  Scratch<float> encode_;
  Scratch<float> decode_;
};

}  // namespace fp4lab::detail
