#include "cpu/quantize/prepass.hpp"

#include <algorithm>
#include <atomic>

#include "cpu/quantize/panels.hpp"
#include "cpu/quantize/scale_search.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

/// The bits of magnitudes are ordered like their values.
void raise_to(std::atomic<std::uint32_t>& largest, std::uint32_t bits) {
  std::uint32_t seen = largest.load(std::memory_order_relaxed);
  while (seen < bits && !largest.compare_exchange_weak(seen, bits, std::memory_order_relaxed)) {
  }
}

/// The tensor's memory as evenly spaced lines, in whatever order, if it can be seen so.
std::optional<simd::Lines> memory_lines(const TensorView& tensor) {
  const std::optional<Index> down = row_stride(tensor);
  const Index along = col_stride(tensor);
  if (!down || (along != 1 && *down != 1)) return std::nullopt;
  const Index bytes = dtype_bytes(tensor.dtype());
  const std::byte* start = tensor.memory().data() + tensor.offset() * bytes;
  const simd::Lines lines =
      along == 1 ? simd::Lines{start, tensor.rows(), tensor.cols() * bytes, *down * bytes}
                 : simd::Lines{start, tensor.cols(), tensor.rows() * bytes, along * bytes};
  if (lines.stride != lines.bytes) return lines;
  return simd::Lines{start, 1, lines.count * lines.bytes, 0};
}

/// Under `axis=col` the runs go down the tensor's columns. A maximum needs no particular order,
/// so they can be transformed where they lie, without transposing.
std::uint32_t largest_bits_transformed_down(const TensorView& tensor,
                                            const numeric::Hadamard& transform, Index row_step,
                                            const Executor& executor) {
  const Extent piece = {transform.size, std::max(4096 / transform.size, 128)};
  const TileGrid grid = {{tensor.rows(), tensor.cols()}, piece};
  const Index bytes = dtype_bytes(tensor.dtype());
  const auto lines_of = [&](Index index) -> simd::Lines {
    if (index == grid.count()) return {};
    const auto [row, col, rows, cols] = grid.rect(index);
    return {tensor.memory().data() + (tensor.offset() + row * row_step + col) * bytes, rows,
            cols * bytes, row_step * bytes};
  };
  std::atomic<std::uint32_t> largest{0};
  executor.run(grid.count(), piece.size(), [&](Items& items) {
    Scratch<float> scratch;
    float* values = scratch.fit(piece.size());
    for (Index index = items.take(); index >= 0; index = items.take()) {
      const simd::Lines lines = lines_of(index);
      const Extent padded = {piece.rows, round_up(lines.bytes / bytes, simd::kMostLanes)};
      simd::widen(lines, tensor.dtype(), values, padded.cols);
      std::fill(values + lines.count * padded.cols, values + padded.size(), 0.0F);
      simd::hadamard_down(transform, values, padded, {lines_of(index + 1), bytes});
      raise_to(largest, simd::largest_bits(values, padded.size()));
    }
  });
  return largest;
}

/// The tensor's maximum by a shortcut, if one applies. NaN and infinity win.
std::optional<std::uint32_t> largest_bits_directly(const TensorView& tensor, const Plan& plan,
                                                   const Executor& executor) {
  if (plan.transform.size > 0) {
    if (const auto panels = PanelQuantizer::make(tensor, plan)) return panels->scan({}, executor);
    const std::optional<Index> row_step = row_stride(tensor);
    if (!plan.spec().transposed || !row_step || col_stride(tensor) != 1) return std::nullopt;
    return largest_bits_transformed_down(tensor, plan.transform, *row_step, executor);
  }
  const std::optional<simd::Lines> lines = memory_lines(tensor);
  if (!lines || tensor.dtype() == DType::f64) return std::nullopt;
  return largest_stored_bits(*lines, tensor.dtype(), executor);
}

/// Under `global=row`, this needs `row_amax`.
numeric::TensorScale tensor_scale_of_row(const Plan& plan, const Prepass& prepass, Index row) {
  return plan.has_row_scales() ? plan.tensor_scale_of(prepass.row_amax[row]) : prepass.tensor_scale;
}

bool has_one_scale(const Plan& plan) {
  return plan.spec().scale && plan.spec().block == kTensorBlock;
}

/// Errors are summed in a fixed order, so one thread takes a whole block, a window at a time.
std::vector<float> search_large_blocks(const TensorView& tensor, const Plan& plan,
                                       const Prepass& prepass, const Executor& executor) {
  constexpr Index kWindowRows = 16;
  constexpr Index kWindowCols = 512;
  std::vector<float> scales(plan.blocks.size());
  executor.run(plan.blocks.size(), plan.block.size(), [&](Items& items) {
    TileLoader loader(tensor, plan, false);
    ScaleSearch search(plan.arithmetic);
    Scratch<float> amax;
    for (Index index = items.take(); index >= 0; index = items.take()) {
      const Rect block = plan.block_rect(index / plan.blocks.cols, index % plan.blocks.cols);
      const numeric::TensorScale tensor_scale = tensor_scale_of_row(plan, prepass, block.row);
      *amax.fit(1) = prepass.block_amax[index];
      search.start(amax.data(), {&tensor_scale.amax, &tensor_scale.encode, &tensor_scale.decode},
                   1);
      for (Index row = block.row; row < block.row_end(); row += kWindowRows) {
        for (Index col = block.col; col < block.col_end(); col += kWindowCols) {
          const Tile window =
              single_block_tile({row, col, std::min(kWindowRows, block.row_end() - row),
                                 std::min(kWindowCols, block.col_end() - col)});
          loader.load_window(window);
          search.add(window, loader.values(), {});
        }
      }
      search.choose(&scales[index]);
    }
  });
  return scales;
}

}  // namespace

std::uint32_t largest_stored_bits(const simd::Lines& lines, DType dtype, const Executor& executor) {
  constexpr Index kPieceBytes = 1 << 16;
  if (lines.bytes == 0) return 0;
  const TileGrid grid = {{lines.count, lines.bytes},
                         {std::max<Index>(kPieceBytes / lines.bytes, 1), kPieceBytes}};
  std::atomic<std::uint32_t> largest{0};
  executor.for_each(grid.count(), kPieceBytes / 4, [&](Index item) {
    // Backward, so that the next pass starts with what is still in the cache.
    const Rect piece = grid.rect(grid.count() - 1 - item);
    const std::byte* start = lines.start + piece.row * lines.stride + piece.col;
    raise_to(largest,
             simd::largest_stored_bits({start, piece.rows, piece.cols, lines.stride}, dtype));
  });
  return largest;
}

std::uint32_t TileMaxima::scan(const Tile& tile, const float* values) {
  float* out = maxima_.fit(tile.block_count());
  const Rect& rect = tile.rect;
  const Index width = tile.block.cols;
  if (tile.block_count() == 1) return simd::run_maxima(values, 1, tile.size(), out);

  if (tile.blocks.rows < rect.rows) {
    float* folded = folded_.fit(tile.blocks.rows * tile.pitch);
    for (Index i = 0, row = 0; i < tile.blocks.rows; ++i) {
      const Index end = std::min((tile.blocks.row + i + 1) * tile.block.rows - rect.row, rect.rows);
      simd::column_maxima(values + row * tile.pitch, {end - row, tile.pitch},
                          folded + i * tile.pitch);
      row = end;
    }
    values = folded;
  }
  if (tile.across * width == tile.pitch)
    return simd::run_maxima(values, tile.block_count(), width, out);

  std::uint32_t largest = 0;
  for (Index i = 0; i < tile.blocks.rows; ++i) {
    for (Index j = 0, col = 0; j < tile.across; ++j) {
      const Index end = std::min((tile.blocks.col + j + 1) * width - rect.col, tile.pitch);
      largest =
          std::max(largest, simd::run_maxima(values + i * tile.pitch + col, 1, end - col, out++));
      col = end;
    }
  }
  return largest;
}

float* TileMaxima::find(const Tile& tile, TileLoader& loader) {
  if (scan(tile, loader.values()) >= numeric::kExponentMask) {
    loader.remove_non_finite(tile);
    scan(tile, loader.values());
  }
  return maxima_.data();
}

std::vector<float> find_maxima(const TensorView& tensor, const Plan& plan, Extent block,
                               const Executor& executor) {
  const Index across = ceil_div(plan.stored.cols, block.cols);
  std::vector<std::atomic<std::uint32_t>> largest(ceil_div(plan.stored.rows, block.rows) * across);
  Tiling tiling = Tiling::for_values(plan, block);
  tiling.suit_memory_of(tensor, plan);
  executor.run(tiling.count(), tiling.tile_values(), [&](Items& items) {
    TileLoader loader(tensor, plan, false);
    TileMaxima maxima;
    for (Index index = items.take(); index >= 0; index = items.take()) {
      const Tile tile = tiling.tile(index);
      loader.load(tile, tiling.rect(index + 1));
      const float* found = maxima.find(tile, loader);
      for (Index i = 0; i < tile.blocks.rows; ++i) {
        for (Index j = 0; j < tile.blocks.cols; ++j) {
          raise_to(largest[(tile.blocks.row + i) * across + tile.blocks.col + j],
                   numeric::to_bits(found[i * tile.across + j]));
        }
      }
    }
  });
  std::vector<float> result(largest.size());
  std::ranges::transform(largest, result.begin(),
                         [](const auto& bits) { return numeric::from_bits(bits); });
  return result;
}

float find_tensor_amax(const TensorView& tensor, const Plan& plan, const Executor& executor) {
  if (tensor.size() == 0) return 0;
  const std::optional<std::uint32_t> bits = largest_bits_directly(tensor, plan, executor);
  if (bits && *bits < numeric::kExponentMask) return numeric::from_bits(*bits);
  return find_maxima(tensor, plan, plan.stored, bits ? executor.part(1, 1) : executor).front();
}

bool needs_tensor_amax(const Plan& plan) {
  return !plan.spec().amax && (plan.spec().global == GlobalScale::tensor || has_one_scale(plan));
}

double prepass_share(const Plan& plan) {
  return needs_tensor_amax(plan) || plan.has_row_scales() ? 0.25 : 0;
}

Prepass run_prepass(const TensorView& tensor, const Plan& plan, const Executor& executor,
                    std::optional<float>& known_amax, std::span<const float> row_amax) {
  Prepass prepass{Tiling::for_blocks(plan)};
  if (needs_tensor_amax(plan) && !known_amax) known_amax = find_tensor_amax(tensor, plan, executor);
  const float amax = needs_tensor_amax(plan) ? *known_amax : plan.spec().amax.value_or(0);
  prepass.tensor_scale = plan.tensor_scale_of(amax);
  if (tensor.size() == 0) return prepass;

  const bool large_blocks = plan.spec().scale && !prepass.tiling.has_whole_blocks();
  const bool searches = large_blocks && numeric::searches_scales(plan.arithmetic.rule);
  if (plan.has_row_scales() && !row_amax.empty()) {
    prepass.row_amax.assign(row_amax.begin(), row_amax.end());
  } else if (plan.has_row_scales() && (searches || !prepass.tiling.has_whole_rows())) {
    prepass.row_amax = find_maxima(tensor, plan, {1, plan.stored.cols}, executor);
  }
  if (large_blocks) {
    prepass.block_amax = has_one_scale(plan)
                             ? std::vector{amax}
                             : find_maxima(tensor, plan, plan.block, executor.part(1, 1));
  }
  if (searches)
    prepass.block_scale = search_large_blocks(tensor, plan, prepass, executor.part(1, 1));
  return prepass;
}

}  // namespace fp4lab::detail
