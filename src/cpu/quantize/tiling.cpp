#include "cpu/quantize/tiling.hpp"

#include <bit>
#include <numeric>

#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

// A tile and what is made from it should stay in the first-level cache.
constexpr Index kTileValues = 4096;
// Narrower rows than this waste the cache lines that they are read from and written to.
constexpr Index kLeastTileCols = 128;
constexpr Index kLeastTransposedRows = 32;
// Past this, reading a block twice beats holding it.
constexpr Index kMostTileValues = 1 << 16;

}  // namespace

Tile single_block_tile(const Rect& rect) {
  const Index pitch = round_up(rect.cols, simd::kMostLanes);
  return {.rect = rect,
          .pitch = pitch,
          .block = {rect.rows, pitch},
          .blocks = {0, 0, 1, 1},
          .across = 1};
}

Tile tile_of(const Rect& rect, Extent block, Index col_unit) {
  const Index pitch = round_up(rect.cols, col_unit);
  const Index row = rect.row / block.rows;
  const Index col = rect.col / block.cols;
  return {.rect = rect,
          .pitch = pitch,
          .block = block,
          .blocks = {row, col, ceil_div(rect.row_end(), block.rows) - row,
                     ceil_div(rect.col_end(), block.cols) - col},
          .across = ceil_div(rect.col + pitch, block.cols) - col};
}

Tiling::Tiling(const Plan& plan, Extent block, bool wants_whole_blocks)
    : area_(plan.stored), block_(block), down_first_(plan.spec().transposed) {
  // A tile starts on a whole Hadamard run, a whole Philox run, and a whole byte of codes.
  const Index run = numeric::is_stochastic(plan.arithmetic.rounding) ? numeric::kRandomRun : 2;
  const Index base_unit = std::max<Index>(run, plan.transform.size);
  const Index vector_unit = std::max(base_unit, simd::kMostLanes);
  if (block_.cols >= area_.cols) block_.cols = round_up(block_.cols, vector_unit);
  const Index block_unit = std::lcm(block_.cols, base_unit);

  const Index least_rows = std::clamp<Index>(area_.rows, 1, down_first_ ? kLeastTransposedRows : 1);
  Index most_rows = round_down(kMostTileValues / block_unit, block_.rows);
  // An extended scheme fits each block in one piece, whatever its size.
  const bool needs_whole_blocks = wants_whole_blocks && plan.codebook;
  if (needs_whole_blocks) most_rows = std::max(most_rows, block_.rows);
  Index rows = round_up(least_rows, block_.rows);
  // Blocks that span tiles need a table of their maxima, which small ones would make huge.
  if ((block_.size() < kTileValues || needs_whole_blocks) && most_rows > 0)
    rows = std::min(rows, most_rows);
  whole_blocks_ = wants_whole_blocks && rows <= most_rows;
  if (!whole_blocks_) rows = least_rows;

  // Short blocks line up with the tiles anyway, so that their factors can be spread in vectors.
  Index cols = std::max(kTileValues / rows, std::min(kLeastTileCols, kMostTileValues / rows));
  col_unit_ = whole_blocks_ || block_unit <= cols ? block_unit : vector_unit;
  cols = std::min(round_down(cols, col_unit_), round_up(area_.cols, col_unit_));
  tile_.cols = std::max(cols, col_unit_);
  tile_.rows =
      std::max(round_down(kTileValues / tile_.cols, whole_blocks_ ? block_.rows : 1), rows);
  strip_rows_ = tile_.rows;
  count_ = {ceil_div(area_.rows, tile_.rows), ceil_div(area_.cols, tile_.cols)};
}

Tiling Tiling::for_blocks(const Plan& plan) {
  // One block for the whole tensor takes the tensor's maximum, which may be a calibrated one.
  return {plan, plan.block, plan.spec().block != kTensorBlock || plan.codebook};
}

Tiling Tiling::for_values(const Plan& plan, Extent block) {
  return {plan, block, false};
}

void Tiling::suit_memory_of(const TensorView& tensor, const Plan& plan) {
  constexpr Index kStackedRows = 32;
  if (col_stride(tensor) == 1 || row_stride(tensor) != 1) return;
  down_first_ = !plan.spec().transposed;
  const Index strips = std::min(kStackedRows / tile_.rows, kMostTileValues / tile_.size());
  tile_.rows *= std::max<Index>(strips, 1);
  count_.rows = ceil_div(area_.rows, tile_.rows);
}

Rect Tiling::rect(Index index) const {
  if (index >= count()) return {};
  const Index row = (down_first_ ? index % count_.rows : index / count_.cols) * tile_.rows;
  const Index col = (down_first_ ? index / count_.rows : index % count_.cols) * tile_.cols;
  return {row, col, std::min(tile_.rows, area_.rows - row), std::min(tile_.cols, area_.cols - col)};
}

Tile Tiling::tile(Index index) const {
  return tile_of(rect(index), block_, col_unit_);
}

simd::Spread spread_blocks(const Tile& tile, const float* per_block, Scratch<float>& scratch) {
  if (tile.block_count() == 1) return simd::uniform(*per_block);
  const Rect& rect = tile.rect;
  const Index lead = rect.col % tile.block.cols;  // of the first block, left of the tile
  const auto sizes = static_cast<std::uint64_t>(tile.block.cols | tile.pitch | lead);
  const int shift = sizes % simd::kMostLanes == 0 ? std::countr_zero(sizes) : 0;
  const Index per_row = tile.pitch >> shift;
  const Index times = tile.block.cols >> shift;
  if (times == 1 && tile.blocks.rows == rect.rows) return {per_block, shift};

  float* out = scratch.fit(rect.rows * per_row);
  const Index head = std::min((tile.block.cols - lead) >> shift, per_row);
  const Index whole = (per_row - head) / times;
  const Index tail = per_row - head - whole * times;
  Index rows_left = 0;  // in the current row of blocks
  for (Index row = 0; row < rect.rows; ++row, --rows_left) {
    float* line = out + row * per_row;
    if (rows_left > 0) {
      std::copy_n(line - per_row, per_row, line);
      continue;
    }
    rows_left = tile.block.rows - (row == 0 ? rect.row % tile.block.rows : 0);
    simd::repeat(per_block, 1, head, line);
    if (whole > 0) simd::repeat(per_block + 1, whole, times, line + head);
    if (tail > 0) simd::repeat(per_block + 1 + whole, 1, tail, line + per_row - tail);
    per_block += tile.across;
  }
  return {out, shift};
}

}  // namespace fp4lab::detail
