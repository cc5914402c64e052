#include "cpu/quantize/scale_search.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/quantize/simd/panels.hpp"
#include "numeric/elements.hpp"

namespace fp4lab::detail {
namespace {

constexpr Index kCellSide = 16;

/// The sums of a cell's rows lie `pitch` apart.
float fold_cell(const float* row_sums, Index rows, Index pitch) {
  std::array<float, kCellSide> sums{};
  for (Index i = 0; i < rows; ++i) sums[i] = row_sums[i * pitch];
  for (Index half = kCellSide / 2; half > 0; half /= 2) {
    for (Index i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

}  // namespace

void ScaleSearch::search(const Tile& tile, const float* values, const float* amax,
                         const simd::TensorScales& tensor_scales, simd::Prefetcher next,
                         float* scales) {
  const Index width = tile.block.cols;
  if ((width == 16 || width == 32) && tile.size() == tile.block_count() * width &&
      tile.block.rows == 1 && !tensor_scales.per_block && with_.element.format == numeric::kE2M1 &&
      numeric::trial_rounding(with_) == numeric::Rounding::nearest_even &&
      numeric::has_byte_scales(with_)) {
    return search_in_panels(
        tile, values, {*tensor_scales.amax, *tensor_scales.encode, *tensor_scales.decode}, scales);
  }
  start(amax, tensor_scales, tile.block_count());
  add(tile, values, next);
  choose(scales);
}

void ScaleSearch::search_in_panels(const Tile& tile, const float* values,
                                   const numeric::TensorScale& tensor_scale, float* scales) {
  const Index width = tile.block.cols;
  const Index count = round_up(tile.block_count(), simd::kPanelRows);
  if (count > tile.block_count()) {
    float* padded = work_.fit(count * width);
    std::fill(std::copy_n(values, tile.size(), padded), padded + count * width, 0.0F);
    values = padded;
  }
  simd::search_blocks(with_, tensor_scale, {values, count, width}, scales);
}

void ScaleSearch::start(const float* amax, const simd::TensorScales& tensor_scales, Index blocks) {
  const int count = numeric::candidate_count(with_);
  tensor_scales_ = tensor_scales;
  blocks_ = blocks;
  pitch_ = round_up(blocks, simd::kMostLanes);
  errors_.assign(count * pitch_, 0);
  float* candidates = candidates_.fit(count * pitch_);
  for (int place = 0; place < count; ++place) {
    simd::candidate_scales(with_, amax, tensor_scales, place, blocks, candidates + place * pitch_);
  }
  simd::error_weights(with_, amax, blocks, weights_.fit(blocks));
}

void ScaleSearch::value_errors(const Tile& tile, const float* values, const float* scales,
                               simd::Prefetcher next) {
  const Index size = tile.size();
  const auto spread = [&](const float* per_block) {
    return spread_blocks(tile, per_block, spread_);
  };
  float* factors = factors_.fit(blocks_);
  float* work = work_.fit(size);

  simd::element_factors(with_, scales, tensor_scales_, blocks_, factors);
  (with_.divides ? simd::divide : simd::multiply)(values, spread(factors), size, work);
  simd::round_values(with_.element, numeric::trial_rounding(with_), work, nullptr, size, work,
                     next);
  if (numeric::trials_decode_from_amax(with_)) {
    simd::multiply(work, spread(scales), size, work);
    simd::multiply(work,
                   tensor_scales_.per_block ? spread(tensor_scales_.amax)
                                            : simd::uniform(*tensor_scales_.amax),
                   size, work);
    simd::divide(work, simd::uniform(with_.range), size, work);
  } else {
    simd::decode_factors(with_, with_.decoder, scales, tensor_scales_, blocks_, factors);
    simd::multiply(work, spread(factors), size, work);
  }
  const bool weighted = with_.rule == numeric::ScaleRule::best;
  simd::weigh_errors(values, weighted ? spread(weights_.data()) : simd::uniform(*weights_.data()),
                     with_.rule != numeric::ScaleRule::four_over_six_mae, size, work);
}

void ScaleSearch::add_block_errors(const Tile& tile, double* errors) {
  const Index runs = ceil_div(tile.block.cols, kCellSide);
  const Index pitch = tile.across * runs;
  float* sums = run_sums_.fit(tile.rect.rows * pitch);
  simd::run_sums(work_.data(), tile.rect.rows * tile.across, tile.block.cols, sums);
  if (tile.block.rows == 1) {
    for (Index run = 0; run < runs; ++run) {
      for (Index block = 0; block < blocks_; ++block) errors[block] += sums[block * runs + run];
    }
    return;
  }
  for (Index top = 0; top < tile.rect.rows; top += tile.block.rows, errors += tile.across) {
    const Index bottom = std::min(top + tile.block.rows, tile.rect.rows);
    for (Index row = top; row < bottom; row += kCellSide) {
      for (Index cell = 0; cell < pitch; ++cell) {
        errors[cell / runs] +=
            fold_cell(sums + row * pitch + cell, std::min(kCellSide, bottom - row), pitch);
      }
    }
  }
}

void ScaleSearch::add(const Tile& tile, const float* values, simd::Prefetcher next) {
  for (int place = 0; place < numeric::candidate_count(with_); ++place) {
    value_errors(tile, values, candidates_.data() + place * pitch_, std::exchange(next, {}));
    add_block_errors(tile, errors_.data() + place * pitch_);
  }
}

void ScaleSearch::choose(float* scales) {
  const Index end = numeric::candidate_count(with_) * pitch_;
  for (Index block = 0; block < blocks_; ++block) {
    Index winner = block;
    for (Index rival = block + pitch_; rival < end; rival += pitch_) {
      // Arithmetic, since a branch on noise would be mispredicted half the time.
      winner += (rival - winner) * static_cast<Index>(errors_[rival] < errors_[winner]);
    }
    scales[block] = candidates_[winner];
  }
}

}  // namespace fp4lab::detail
