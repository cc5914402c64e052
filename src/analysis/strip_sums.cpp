#include "analysis/strip_sums.hpp"

#include <algorithm>

namespace fp4lab::detail {
namespace {

using simd::kAbreast;

constexpr Index kMostLines = 1 << 21;

Index strips_of_tile(const Tiling& tiling) {
  return std::max<Index>(ceil_div(tiling.rect(0).rows, tiling.strip_rows()), 1);
}

}  // namespace

SpanningSums::SpanningSums(const Plan& plan, const Tiling& tiling)
    : rows(plan.stored.rows <= kMostLines ? plan.stored.rows : 0),
      col_signals(plan.values.cols <= kMostLines ? plan.stored.cols : 0, 0.0),
      col_errors(col_signals),
      wanted_scales(tiling.has_whole_blocks() ? 0 : plan.blocks.size()) {
  blocks.resize(ceil_div(std::ssize(wanted_scales), kAbreast));
  for (Index i = 0; i < std::ssize(wanted_scales); ++i) {
    const Rect rect = plan.block_rect(i / plan.blocks.cols, i % plan.blocks.cols);
    blocks[i / kAbreast].size[i % kAbreast] = static_cast<double>(rect.rows * rect.cols);
  }
}

void SpanningSums::finish(const Plan& plan, DetailTally& tally, ErrorDetail& detail) {
  simd::find_figures(blocks);
  tally.add_blocks(plan, blocks, [&](Index item, Index lane) { return item * kAbreast + lane; });
  for (Index i = 0; i < std::ssize(wanted_scales); ++i) {
    if (blocks[i / kAbreast].amax[i % kAbreast] > 0) tally.add_wanted_scale(plan, wanted_scales[i]);
  }
  WorstRegions worst_rows;
  WorstRegions worst_cols;
  for (Index i = 0; i < std::ssize(rows); ++i) {
    if (rows[i].squared_error < worst_rows.threshold()) continue;
    worst_rows.offer(plan, {i, 0, 1, plan.stored.cols}, rows[i]);
  }
  for (Index i = 0; i < std::ssize(col_errors); ++i) {
    if (col_errors[i] < worst_cols.threshold()) continue;
    worst_cols.offer(plan, {0, i, plan.stored.rows, 1}, {col_signals[i], col_errors[i]});
  }
  detail.worst_rows = worst_rows.regions();
  detail.worst_cols = worst_cols.regions();
  if (plan.spec().transposed) detail.worst_rows.swap(detail.worst_cols);
}

Index StripBatch::tiles_of(const Tiling& tiling) {
  constexpr Index kMostValues = 1 << 19;
  return std::max<Index>(std::min({kAbreast / strips_of_tile(tiling),
                                   kMostValues / tiling.tile_values(), tiling.count()}),
                         1);
}

StripBatch::StripBatch(const Plan& plan, const Tiling& tiling)
    : plan_(plan),
      tiling_(tiling),
      block_(tiling.tile(0).block),
      extent_{std::min(tiling.strip_rows(), plan.stored.rows), tiling.tile(0).pitch},
      // With slack, and an odd number of cache lines, so that the strips share no set of the cache.
      stride_(round_up(extent_.size(), simd::kBatch) + 3 * simd::kTripStep),
      capacity_(tiles_of(tiling) * strips_of_tile(tiling)),
      marks_((plan.transform.size > 0 ? 4 : 2) * capacity_ * stride_, 0.0F),
      row_lanes_(extent_.rows) {}

simd::Marks StripBatch::marks_of(Index strip, Side side) {
  if (side == Side::original && plan_.transform.size > 0) strip += 2 * capacity_;
  return {&marks_[strip * stride_], &marks_[(strip + capacity_) * stride_]};
}

void StripBatch::pad(float* marks, Extent own) const {
  std::fill(marks + own.rows * extent_.cols, marks + extent_.size(), 0.0F);
  for (Index row = own.rows - 1; row >= 0 && own.cols < extent_.cols; --row) {
    float* line = marks + row * extent_.cols;
    std::memmove(line, marks + row * own.cols, own.cols * sizeof(float));
    std::fill(line + own.cols, line + extent_.cols, 0.0F);
  }
}

void StripBatch::add(const Tile& tile) {
  for (Index row = 0; row < tile.rect.rows; row += extent_.rows) {
    const Extent own = {std::min(extent_.rows, tile.rect.rows - row), tile.pitch};
    for (const Side side : {Side::quantized, Side::original}) {
      if (side == Side::original && plan_.transform.size == 0) break;
      pad(room(0, side).values, own);
      pad(room(0, side).errors, own);
    }
    rects_.push_back({tile.rect.row + row, tile.rect.col, own.rows, tile.rect.cols});
  }
}

// None for a strip that meets only one block, so that more strips are alike.
Extent StripBatch::lead_of(const Rect& rect) const {
  const auto lead = [](Index first, Index length, Index block) {
    return first % block + length > block ? first % block : 0;
  };
  return {lead(rect.row, rect.rows, block_.rows), lead(rect.col, rect.cols, block_.cols)};
}

simd::Strips StripBatch::strips_from(Index first) {
  simd::Strips strips = {.first = marks_of(first, Side::quantized),
                         .stride = stride_,
                         .extent = extent_,
                         .block = block_,
                         .lead = lead_of(rects_[first])};
  for (const Rect& rect : std::span(rects_).subspan(first)) {
    if (strips.count == kAbreast || lead_of(rect) != strips.lead) break;
    strips.rows[strips.count] = static_cast<double>(rect.rows);
    strips.cols[strips.count++] = static_cast<double>(rect.cols);
  }
  return strips;
}

void StripBatch::keep_block_parts(const Rect& rect, Index lane, Index across) {
  const Index top = rect.row / block_.rows;
  const Index left = rect.col / block_.cols;
  for (Index row = top; row * block_.rows < rect.row_end(); ++row) {
    for (Index col = left; col * block_.cols < rect.col_end(); ++col) {
      const simd::BlockLanes& part = block_lanes_[(row - top) * across + col - left];
      block_parts_.push_back(
          {row * plan_.blocks.cols + col, energy_in(part.energy, lane), part.amax[lane]});
    }
  }
}

void StripBatch::sum(DetailTally& tally) {
  for (Index first = 0; first < std::ssize(rects_);) {
    simd::Strips strips = strips_from(first);
    const std::span<const Rect> rects = std::span(rects_).subspan(first, strips.count);
    const Index across = strips.blocks().cols;
    block_lanes_.resize(strips.blocks().size());
    tally.add_causes(simd::sum_strips(strips, row_lanes_.data(), block_lanes_.data()),
                     strips.count);
    if (tiling_.has_whole_blocks()) {
      tally.add_blocks(plan_, block_lanes_, [&](Index item, Index lane) {
        return plan_.block_index(rects[lane].row, rects[lane].col) +
               item / across * plan_.blocks.cols + item % across;
      });
    } else {
      for (Index lane = 0; lane < strips.count; ++lane) keep_block_parts(rects[lane], lane, across);
    }
    if (plan_.transform.size > 0) {
      strips.first = marks_of(first, Side::original);
      simd::sum_strips(strips, row_lanes_.data(), block_lanes_.data());
    }
    for (Index lane = 0; lane < strips.count; ++lane) {
      for (Index row = 0; row < rects[lane].rows; ++row)
        row_parts_.push_back(energy_in(row_lanes_[row], lane));
    }
    first += strips.count;
  }
}

// Strips that lie below one another go together, to load and store their totals only once.
void StripBatch::join_columns(SpanningSums& spanning) {
  for (auto top = rects_.begin(); top != rects_.end(); ++top) {
    if (std::ranges::find(rects_, top->col, &Rect::col) != top) continue;
    column_.clear();
    for (Index i = 0; i < std::ssize(rects_); ++i) {
      if (rects_[i].col == top->col) column_.push_back(marks_of(i, Side::original));
    }
    simd::add_columns(column_, extent_, top->cols, &spanning.col_signals[top->col],
                      &spanning.col_errors[top->col]);
  }
}

void StripBatch::join(SpanningSums& spanning) {
  if (!spanning.col_errors.empty()) join_columns(spanning);
  auto row_part = row_parts_.begin();
  for (const Rect& rect : rects_) {
    for (Index row = rect.row; row < rect.row_end() && !spanning.rows.empty(); ++row)
      spanning.rows[row] += *row_part++;
  }
  for (const BlockPart& part : block_parts_) {
    simd::BlockLanes& sums = spanning.blocks[part.block / kAbreast];
    const Index lane = part.block % kAbreast;
    sums.energy.signal[lane] += part.energy.signal;
    sums.energy.squared_error[lane] += part.energy.squared_error;
    sums.amax[lane] = std::max(sums.amax[lane], part.amax);
  }
  rects_.clear();
  row_parts_.clear();
  block_parts_.clear();
}

}  // namespace fp4lab::detail
