#include "cpu/quantize/panels.hpp"

#include <algorithm>

#include "cpu/quantize/prepass.hpp"
#include "numeric/elements.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

using simd::kPanelRows;

// The hardware prefetches several pages at once faster than one.
constexpr Index kStreams = 8;
// Where memory runs down the columns, a tile is a square of values, so that both its reads and its
// stores are long. A large tensor can afford larger tiles, and still has enough for all threads.
constexpr Index kLargeTensor = 1 << 24;
constexpr Index kTileSide = 256;

bool suits_panels(const Plan& plan) {
  const numeric::Arithmetic& with = plan.arithmetic;
  const Extent block = plan.block;
  const bool has_whole_blocks = (block.cols == 16 || block.cols == 32) &&
                                (block.rows == 1 || block.rows == block.cols) &&
                                plan.values.rows % block.rows == 0 && plan.values.size() > 0 &&
                                plan.values.cols % block.cols == 0;
  return has_whole_blocks && (plan.transform.size == 0 || plan.transform.size == block.cols) &&
         !plan.codebook && !plan.has_row_scales() && has_inner_scales(plan.spec()) &&
         with.element.format == numeric::kE2M1 && numeric::has_byte_scales(with) &&
         (block.rows == 1 || !numeric::searches_scales(with.rule)) && !with.searches_codes &&
         !with.has_prescale && with.zero_sign == numeric::ZeroSign::kept &&
         (with.rounding == numeric::Rounding::nearest_even ||
          with.rounding == numeric::Rounding::stochastic);
}

}  // namespace

PanelQuantizer::PanelQuantizer(const Plan& plan, const simd::PanelSource& source)
    : plan_(&plan),
      source_(source),
      row_runs_(plan.row_runs),
      area_{plan.values.rows, plan.blocks.cols} {
  const Index width = plan.block.cols;
  const bool along_rows = is_along_rows();
  // Blocks that follow each other without gaps, as do their random bits, form a single column.
  if (along_rows && plan.block.rows == 1 && source.row_step == plan.values.cols * source.col_step &&
      row_runs_ * numeric::kRandomRun == plan.values.cols) {
    area_ = {area_.size(), 1};
    source_.row_step = width * source.col_step;
    row_runs_ = width / numeric::kRandomRun;
  }
  const Index side = plan.values.size() < kLargeTensor ? kTileSide : 2 * kTileSide;
  const Index blocks = side * side / 2 / width;  // of a tile along the rows
  tile_.cols = std::min((along_rows ? blocks : side) / width, area_.cols);
  const Index rows = along_rows ? round_down(blocks / tile_.cols, width) : side;
  tile_.rows = std::clamp(round_down(area_.rows, kPanelRows), kPanelRows, rows);
}

std::optional<PanelQuantizer> PanelQuantizer::make(const TensorView& tensor, const Plan& plan) {
  if ((tensor.dtype() != DType::f32 && tensor.dtype() != DType::bf16) || !suits_panels(plan))
    return std::nullopt;
  const std::optional<Index> down = tensor.rows() == 1 ? tensor.cols() : row_stride(tensor);
  if (!down || (*down != 1 && col_stride(tensor) != 1)) return std::nullopt;
  const Index bytes = dtype_bytes(tensor.dtype());
  simd::PanelSource source = {tensor.memory().data() + tensor.offset() * bytes, tensor.dtype(),
                              *down * bytes, col_stride(tensor) * bytes};
  if (plan.spec().transposed) std::swap(source.row_step, source.col_step);
  const PanelQuantizer quantizer(plan, source);
  return quantizer.area_.rows >= kPanelRows ? std::optional(quantizer) : std::nullopt;
}

bool PanelQuantizer::is_along_rows() const {
  return source_.col_step == dtype_bytes(source_.dtype);
}

TileGrid PanelQuantizer::grid() const {
  return is_along_rows() ? TileGrid{area_, tile_}
                         : TileGrid{area_.transposed(), tile_.transposed()};
}

Rect PanelQuantizer::tile(Index index) const {
  return is_along_rows() ? grid().rect(index) : grid().rect(index).transposed();
}

Rect PanelQuantizer::read_by(Index index) const {
  const Rect own = tile(index);
  const Index rows = round_up(own.rows, kPanelRows);
  return {own.row_end() - rows, own.col, rows, own.cols};
}

const std::byte* PanelQuantizer::start_of(const Rect& blocks) const {
  return source_.start + blocks.row * source_.row_step +
         blocks.col * plan_->block.cols * source_.col_step;
}

simd::Panels PanelQuantizer::panels_of(Index index, Index pitch) const {
  const Rect blocks = read_by(index);
  const Index width = plan_->block.cols;
  simd::Panels panels = {source_, plan_->block, &plan_->transform, {}, {}, start_of(blocks)};
  panels.source.start = panels.next;
  if (index + 1 < grid().count()) panels.next = start_of(read_by(index + 1));

  const auto down = [&](Index count, Index rows) {
    return simd::PanelLoop{count, rows * source_.row_step, rows * row_runs_, rows};
  };
  const Index count = blocks.rows / panels.rows();
  panels.outer = down(count, panels.rows());
  panels.inner = {blocks.cols, width * source_.col_step, width / numeric::kRandomRun, pitch};
  if (!is_along_rows()) {
    std::swap(panels.outer, panels.inner);
  } else if (blocks.cols == 1 && count % kStreams == 0) {
    panels.outer.count /= kStreams;
    panels.inner = down(kStreams, blocks.rows / kStreams);
  }
  return panels;
}

std::uint32_t PanelQuantizer::quantize_tile(Index index, const numeric::TensorScale& tensor_scale,
                                            const QuantizedView& result,
                                            Buffer<std::uint8_t>& scratch) const {
  const Rect own = tile(index);
  const Rect read = read_by(index);
  const auto [height, width] = plan_->block;
  const simd::PanelRounding rounding = {
      .with = &plan_->arithmetic,
      .tensor_scale = tensor_scale,
      .seed = plan_->spec().seed,
      .stream = plan_->spec().stream,
      .first_run = plan_->random_run(0, read.col * width) + read.row * row_runs_,
      .row_runs = row_runs_};
  const Index row_bytes = area_.cols * width / 2;
  std::uint8_t* codes = &result.codes[own.row * row_bytes + own.col * width / 2];
  std::uint8_t* scales = &result.scales[own.row / height * area_.cols + own.col];
  if (area_.cols == 1 && own.rows == read.rows) {
    constexpr Index kCacheLine = 64;
    const Index count = own.rows / height;
    const simd::Lines next_scales = {reinterpret_cast<const std::byte*>(scales + count),
                                     count / kCacheLine, kCacheLine, kCacheLine};
    return simd::quantize_panels(panels_of(index, 0), rounding,
                                 {codes, scales, 0, should_stream(result, codes, 0), next_scales});
  }

  // Each column of blocks has an array for each of its words. The gap spreads them over the cache.
  const Index words = width / 8;
  const Index rows = read.rows + 2 * kPanelRows;
  const Index size = own.cols * words * rows;
  scratch.resize(5 * size);
  const simd::PanelResults columns = {
      scratch.data(),
      &scratch[4 * size],
      4 * rows,
      false,
      {reinterpret_cast<const std::byte*>(scales), own.rows / height, own.cols, area_.cols}};
  const std::uint32_t largest =
      simd::quantize_panels(panels_of(index, words * rows), rounding, columns);
  if (largest >= numeric::kExponentMask) return largest;
  const Index repeated = own.row - read.row;
  simd::store_columns(columns.codes + 4 * repeated, 4 * rows, {own.rows, own.cols * words}, 4,
                      codes, row_bytes, should_stream(result, codes, row_bytes));
  simd::store_columns(columns.scales + repeated, words * rows / height,
                      {own.rows / height, own.cols}, 1, scales, area_.cols, false);
  return largest;
}

double PanelQuantizer::scan_cost() const {
  const numeric::Arithmetic& with = plan_->arithmetic;
  if (numeric::searches_scales(with.rule)) return 0;
  // In scans of BF16, as measured with AVX-512.
  const bool is_f32 = source_.dtype == DType::f32;
  const int extras = int{with.rounding == numeric::Rounding::stochastic} +
                     int{plan_->transform.size > 0} + int{!is_along_rows()};
  return (is_f32 ? 2 : 1) / ((is_f32 ? 2.6 : 1.6) + 0.65 * extras);
}

std::uint32_t PanelQuantizer::scan(Stages stages, const Executor& executor) const {
  const Index first = stages.first_of(grid().count());
  const Index tiles = stages.end_of(grid().count()) - first;
  const Index width = plan_->block.cols;
  if (tiles == 0) return 0;
  if (plan_->transform.size == 0) {
    const Index skipped = grid().rect(first).row;
    const Index bands = grid().rect(first + tiles - 1).row_end() - skipped;
    const Index bytes = dtype_bytes(source_.dtype);
    simd::Lines lines = is_along_rows() ? simd::Lines{start_of({skipped, 0, 0, 0}), bands,
                                                      area_.cols * width * bytes, source_.row_step}
                                        : simd::Lines{start_of({0, skipped, 0, 0}), bands * width,
                                                      area_.rows * bytes, source_.col_step};
    if (lines.stride == lines.bytes) lines = {lines.start, 1, lines.count * lines.bytes, 0};
    return largest_stored_bits(lines, source_.dtype, executor);
  }
  return largest_of(executor, tiles, tile_.size() * width, [&](Items& items) {
    std::uint32_t own = 0;
    for (Index item = items.take(); item >= 0; item = items.take()) {
      own = simd::scan_panels(panels_of(first + item, 0), own);
    }
    return own;
  });
}

std::uint32_t PanelQuantizer::quantize(Stages stages, const numeric::TensorScale& tensor_scale,
                                       const QuantizedView& result, const Executor& executor) {
  const Index first = stages.first_of(grid().count());
  const Index tiles = stages.end_of(grid().count()) - first;
  return largest_of(executor, tiles, tile_.size() * plan_->block.cols, [&](Items& items) {
    Buffer<std::uint8_t> scratch;
    std::uint32_t own = 0;
    for (Index item = items.take(); item >= 0 && own < numeric::kExponentMask;
         item = items.take()) {
      own = std::max(own, quantize_tile(first + item, tensor_scale, result, scratch));
    }
    simd::finish_streaming();
    return own;
  });
}

}  // namespace fp4lab::detail
