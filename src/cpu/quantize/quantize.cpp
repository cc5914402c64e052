// The sink that stores codes and scales.
#include "cpu/quantize/quantize.hpp"

#include <mutex>

#include "cpu/quantize/panels.hpp"
#include "cpu/quantize/thresholds.hpp"
#include "cpu/quantize/tile_quantizer.hpp"
#include "numeric/elements.hpp"
#include "scheme/draft.hpp"
#include "tensor/scale_layout.hpp"
#include "tensor/storage.hpp"

namespace fp4lab::detail {
namespace {

/// What one thread has seen of NaN and infinity.
struct NonFiniteLog {
  Index inputs = 0;
  std::vector<Index> blocks;
};

void store_codes(const Plan& plan, const Tile& tile, const std::uint8_t* codes,
                 const QuantizedView& result) {
  const Storage& storage = plan.storage;
  const Index bytes = ceil_div(tile.rect.cols * storage.code_bits, 8);
  std::uint8_t* out =
      &result.codes[tile.rect.row * storage.code_row_bytes + tile.rect.col * storage.code_bits / 8];
  copy_rows(codes, tile.pitch * storage.code_bits / 8, {tile.rect.rows, bytes}, out,
            storage.code_row_bytes);
  if (storage.code_bits != 4 || tile.rect.cols % 2 == 0) return;
  for (Index row = 0; row < tile.rect.rows; ++row)
    out[row * storage.code_row_bytes + bytes - 1] &= 0xF;
}

/// A block that spans tiles is stored by the tile that holds its corner.
void store_scales(const Plan& plan, const Tile& tile, const std::uint8_t* scales,
                  const QuantizedView& result) {
  const Index size = plan.storage.scale_bits / 8;
  const Index skipped_rows = tile.blocks.row * tile.block.rows < tile.rect.row ? 1 : 0;
  const Index skipped_cols = tile.blocks.col * tile.block.cols < tile.rect.col ? 1 : 0;
  const Extent own = {tile.blocks.rows - skipped_rows, (tile.blocks.cols - skipped_cols) * size};
  if (own.size() == 0) return;
  const Index first =
      (tile.blocks.row + skipped_rows) * plan.blocks.cols + tile.blocks.col + skipped_cols;
  copy_rows(scales + (skipped_rows * tile.across + skipped_cols) * size, tile.across * size, own,
            &result.scales[first * size], plan.blocks.cols * size);
}

void mark_non_finite(const Plan& plan, const Tile& tile, const TileLoader& loader,
                     const QuantizedView& result, NonFiniteLog& log) {
  log.inputs += loader.non_finite_inputs(tile);
  for (const NonFinite& entry : loader.non_finite()) {
    const Index row = tile.rect.row + entry.row;
    const Index col = tile.rect.col + entry.col;
    if (!plan.codebook) {  // an extended scheme's quantizer has done so
      write_code(result.codes, plan.storage, row, col,
                 numeric::non_finite_code(plan.arithmetic.element.format, entry.value));
    }
    const Index block = plan.block_index(row, col);
    if (numeric::marks_scales(plan.arithmetic) &&
        (log.blocks.empty() || log.blocks.back() != block)) {
      log.blocks.push_back(block);
    }
  }
}

void quantize_tile(const Plan& plan, TileQuantizer& quantizer, Index index,
                   const QuantizedView& result, NonFiniteLog& log) {
  const Tile& tile = quantizer.start(index);
  store_codes(plan, tile, quantizer.codes(), result);
  if (plan.spec().scale) store_scales(plan, tile, quantizer.stored_scales(), result);
  if (plan.has_row_scales() && tile.rect.col == 0) {
    for (Index row = 0; row < tile.rect.rows; ++row) {
      store_tensor_scale(plan, quantizer.tensor_scales()[row], tile.rect.row + row, result);
    }
  }
  mark_non_finite(plan, tile, quantizer.loader(), result, log);
}

Plan plan_with_draw(const QuantizedView& result, DType dtype) {
  Plan plan = make_plan(result, dtype);
  const std::span<const std::uint64_t> draw = result.shard.draw;
  if (draw.empty() || !draws_random_bits(plan.spec())) return plan;
  plan.scheme = Scheme(draft_of(plan.scheme)
                           .set(&SchemeSpec::seed, plan.spec().seed ^ draw[0])
                           .set(&SchemeSpec::stream, plan.spec().stream ^ draw[1]));
  if (draw.size() > 2) plan.first_run += static_cast<Index>(draw[2]);
  return plan;
}

/// False, with the result undefined, if a value is not finite.
bool take_shortcut(Shortcut& shortcut, const TensorView& tensor, const Plan& plan,
                   std::optional<numeric::TensorScale> tensor_scale, const QuantizedView& result,
                   const Executor& executor) {
  const std::span<const float> given = result.shard.amax;
  if (!tensor_scale && !needs_tensor_amax(plan))
    tensor_scale = plan.tensor_scale_of(plan.spec().amax.value_or(0));
  if (!tensor_scale && !given.empty()) tensor_scale = plan.tensor_scale_of(given.front());
  if (!tensor_scale) {
    const Index scanned = stages_to_scan(shortcut, tensor.size() * dtype_bytes(tensor.dtype()),
                                         executor.most_threads());
    tensor_scale = quantize_under_running_maximum(shortcut, plan, scanned, result, executor);
    if (!tensor_scale) return false;
  } else if (shortcut.quantize({}, *tensor_scale, result, executor) >= numeric::kExponentMask) {
    return false;
  }
  store_tensor_scale(plan, *tensor_scale, 0, result);
  std::ranges::fill(result.non_finite, 0);
  return true;
}

void quantize_linear(const TensorView& tensor,
                     const std::optional<numeric::TensorScale>& tensor_scale,
                     const QuantizedView& result, Executor executor) {
  const Plan plan = plan_with_draw(result, tensor.dtype());
  auto thresholds = ThresholdQuantizer::make(tensor, plan);
  auto panels = thresholds ? std::nullopt : PanelQuantizer::make(tensor, plan);
  if (thresholds || panels) {
    Shortcut& shortcut = thresholds ? static_cast<Shortcut&>(*thresholds) : *panels;
    if (take_shortcut(shortcut, tensor, plan, tensor_scale, result, executor)) return;
    executor = executor.part(1, 1);
  }

  const std::span<const float> given = result.shard.amax;
  std::optional<float> amax;
  if (!given.empty()) amax = given.front();
  if (tensor_scale) amax = tensor_scale->amax;
  Prepass prepass = run_prepass(tensor, plan, executor.part(0, prepass_share(plan)), amax, given);
  if (tensor_scale) prepass.tensor_scale = *tensor_scale;
  prepass.tiling.suit_memory_of(tensor, plan);
  if (!plan.has_row_scales()) store_tensor_scale(plan, prepass.tensor_scale, 0, result);

  const Executor rest = executor.part(prepass_share(plan), 1);
  std::mutex mutex;
  std::vector<NonFiniteLog> logs;
  rest.run(prepass.tiling.count(), prepass.tiling.tile_values(), [&](Items& items) {
    TileQuantizer quantizer(tensor, plan, prepass, false);
    NonFiniteLog log;
    for (Index index = items.take(); index >= 0; index = items.take()) {
      quantize_tile(plan, quantizer, index, result, log);
    }
    const std::lock_guard lock(mutex);
    logs.push_back(std::move(log));
  });

  // Only now, because another thread may have been the one to store a block's scale.
  const std::uint32_t nan =
      numeric::scale_bits(plan.arithmetic, numeric::from_bits(numeric::kQuietNan));
  Index non_finite = 0;
  for (const NonFiniteLog& log : logs) {
    non_finite += log.inputs;
    for (const Index block : log.blocks) write_scale_bits(result.scales, plan.storage, block, nan);
  }
  std::ranges::fill(result.non_finite, non_finite);
}

}  // namespace

void quantize_tensor(const TensorView& tensor,
                     const std::optional<numeric::TensorScale>& tensor_scale,
                     const QuantizedView& result, const Executor& executor) {
  if (result.scale_layout == ScaleLayout::linear)
    return quantize_linear(tensor, tensor_scale, result, executor);
  Buffer<std::uint8_t> scales(storage_of(result.scheme, result.shape).scale_bytes);
  QuantizedView linear = result;
  linear.scales = scales;
  linear.scale_layout = ScaleLayout::linear;
  quantize_linear(tensor, tensor_scale, linear, executor);
  std::ranges::copy(scales_in_layout(linear, result.scale_layout), result.scales.begin());
}

}  // namespace fp4lab::detail
