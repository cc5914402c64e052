// The pipeline backward: codes and scales to FP32, with transform and transposition undone.
#include "cpu/quantize/dequantize.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "cpu/quantize/quantize.hpp"
#include "cpu/quantize/reference.hpp"
#include "cpu/quantize/simd/nibbles.hpp"
#include "cpu/quantize/tiling.hpp"
#include "numeric/elements.hpp"
#include "scheme/extended.hpp"
#include "tensor/block_records.hpp"
#include "tensor/scale_layout.hpp"

namespace fp4lab::detail {
namespace {

/// The tiles that cover a window. They hold whole vectors and Hadamard runs, so they may jut out.
class WindowTiles {
 public:
  WindowTiles(const Plan& plan, const Window& window)
      : area_(plan.reoriented(window.rect)),
        transposes_(plan.spec().transposed != window.by_columns),
        unit_(std::max<Index>(plan.transform.size, simd::kMostLanes)),
        block_(plan.block),
        left_(round_down(area_.col, unit_)) {
    constexpr Index kValues = 4096;
    constexpr Index kTransposedRows = 32;
    if (block_.cols >= plan.stored.cols) block_.cols = round_up(block_.cols, unit_);
    const Extent covered = {area_.rows,
                            std::min(round_up(area_.col_end(), unit_), plan.stored.cols) - left_};
    const Index wanted = transposes_ ? kValues / kTransposedRows : kValues;
    const Index cols = round_up(std::clamp<Index>(covered.cols, 1, wanted), unit_);
    const Extent tile = {std::max(kValues / cols, transposes_ ? kTransposedRows : 1), cols};
    // In the order of the result's memory.
    grid_ =
        transposes_ ? TileGrid{covered.transposed(), tile.transposed()} : TileGrid{covered, tile};
  }

  /// The window, in the rows and columns of the codes.
  [[nodiscard]] const Rect& area() const { return area_; }
  /// Whether a column of codes is a row of the result.
  [[nodiscard]] bool transposes() const { return transposes_; }
  [[nodiscard]] const TileGrid& grid() const { return grid_; }

  [[nodiscard]] Tile tile(Index index) const {
    Rect rect = transposes_ ? grid_.rect(index).transposed() : grid_.rect(index);
    rect.row += area_.row;
    rect.col += left_;
    return tile_of(rect, block_, unit_);
  }

 private:
  Rect area_;
  bool transposes_;
  Index unit_;
  Extent block_;
  Index left_;
  TileGrid grid_;
};

/// Nothing for codes of another width, or if one is NaN or infinite.
std::optional<simd::NibbleValues> nibble_values(const Plan& plan) {
  if (plan.storage.code_bits != 4 || has_extended_codes(plan.spec())) return std::nullopt;
  std::uint8_t codes[16];
  std::iota(std::begin(codes), std::end(codes), 0);
  std::array<float, 16> values{};
  const float one = 1;
  const bool is_finite =
      simd::decode(plan.arithmetic.element, codes, simd::uniform(one), 16, values.data(),
                   {.keep_negative_zero = plan.arithmetic.decodes_negative_zero});
  if (!is_finite || numeric::to_bits(values[0]) != 0) return std::nullopt;
  return simd::NibbleValues(values);
}

class TileDecoder {
 public:
  TileDecoder(const Plan& plan, const QuantizedView& tensor, const WindowTiles& tiles,
              std::span<float> result)
      : plan_(plan),
        with_(plan.arithmetic),
        tensor_(tensor),
        tiles_(tiles),
        result_(result),
        nibble_values_(nibble_values(plan)) {}

  void decode(Index index) {
    const Tile tile = tiles_.tile(index);
    if (tiles_.transposes() && decode_transposed(tile)) return;
    float* const direct = direct_destination(tile);
    float* const out = direct != nullptr
                           ? direct
                           : values_.fit(round_up(tile.rect.rows, simd::kMostLanes) * tile.pitch);
    const bool stream =
        direct != nullptr && result_.size() >= kLeastStreamedValues &&
        reinterpret_cast<std::uintptr_t>(out) % (simd::kNibbleRun * sizeof(float)) == 0;
    if (has_extended_codes(plan_.spec())) {
      decode_extended(tile, out);
    } else if (!decode_ordinary(tile, out, stream)) {
      simd::finish_streaming();
      decode_one_by_one(tile, out);
    }
    if (direct != nullptr) return;
    if (plan_.transform.size > 0) undo_transform(tile, out);
    store(tile, out);
  }

 private:
  static constexpr std::size_t kLeastStreamedValues = 1 << 22;

  [[nodiscard]] bool is_inside(const Rect& rect) const {
    return rect.col >= tiles_.area().col && rect.col_end() <= tiles_.area().col_end();
  }

  /// Where the tile belongs in the result, if it lies there just as it does in scratch memory.
  [[nodiscard]] float* direct_destination(const Tile& tile) const {
    const Rect& rect = tile.rect;
    const Rect& area = tiles_.area();
    const bool in_one_piece = rect.cols == tile.pitch && (rect.rows == 1 || rect.cols == area.cols);
    if (!is_inside(rect) || !in_one_piece || plan_.transform.size > 0 || tiles_.transposes())
      return nullptr;
    return &result_[(rect.row - area.row) * area.cols + rect.col - area.col];
  }

  /// False if a scale is not finite.
  bool read_scales(const Tile& tile) {
    const Index blocks = tile.block_count();
    const Index size = plan_.storage.scale_bits / 8;
    float* scales = scales_.fit(blocks);
    if (size == 0) {
      std::fill_n(scales, blocks, 1.0F);
      return true;
    }
    std::uint8_t* bytes =
        size == 1 ? scale_codes_.fit(blocks) : reinterpret_cast<std::uint8_t*>(scales);
    std::fill_n(bytes, round_up(blocks, simd::kMostLanes) * size, 0);
    const simd::Lines lines = scale_lines_of(tile);
    copy_rows(reinterpret_cast<const std::uint8_t*>(lines.start), lines.stride,
              {lines.count, lines.bytes}, bytes, tile.across * size);
    if (size > 1) return is_below(scales, blocks, numeric::kFloatMax);
    const float one = 1;
    return simd::decode(with_.scale, bytes, simd::uniform(one), blocks, scales,
                        {.ignore_sign = true});
  }

  /// False if a scale is not finite, or a value could overflow.
  bool find_factors(const Tile& tile) {
    const numeric::Decoder decoder = decoder_of(plan_, tensor_);
    tensor_scales_.resize(plan_.has_row_scales() ? tile.rect.rows : 1);
    for (std::size_t row = 0; row < tensor_scales_.size(); ++row) {
      tensor_scales_[row] =
          read_tensor_scale(tensor_, decoder, tile.rect.row + static_cast<Index>(row));
    }
    if (!std::ranges::all_of(tensor_scales_, numeric::is_sound) || !read_scales(tile)) return false;
    const Index blocks = tile.block_count();
    float* factors = factors_.fit(blocks);
    simd::decode_factors(with_, decoder, scales_.data(),
                         tensor_scale_arrays_.spread(tile, tensor_scales_), blocks, factors);
    // Half, for rounding and for the one integer code beyond the largest element.
    return is_below(factors, blocks, std::max(numeric::kFloatMax / with_.element.max / 2, 1.0F));
  }

  [[nodiscard]] simd::Lines lines_of(const Tile& tile) const {
    const Storage& storage = plan_.storage;
    const Rect& rect = tile.rect;
    return {std::as_bytes(tensor_.codes).data() + rect.row * storage.code_row_bytes +
                rect.col * storage.code_bits / 8,
            rect.rows, ceil_div(rect.cols * storage.code_bits, 8), storage.code_row_bytes};
  }

  [[nodiscard]] simd::Lines scale_lines_of(const Tile& tile) const {
    const Index size = plan_.storage.scale_bits / 8;
    const Rect& blocks = tile.blocks;
    return {
        std::as_bytes(tensor_.scales).data() + (blocks.row * plan_.blocks.cols + blocks.col) * size,
        blocks.rows, blocks.cols * size, plan_.blocks.cols * size};
  }

  const std::uint8_t* read_codes(const Tile& tile) {
    const Storage& storage = plan_.storage;
    const Index bytes = lines_of(tile).bytes;
    const Index pitch = storage.code_bits == 16 ? 2 * tile.pitch : tile.pitch;
    const auto* in = reinterpret_cast<const std::uint8_t*>(lines_of(tile).start);
    std::uint8_t* codes = codes_.fit(tile.rect.rows * pitch);
    if (storage.code_bits != 4) {
      copy_rows(in, storage.code_row_bytes, {tile.rect.rows, bytes}, codes, pitch);
      return codes;
    }
    for (Index row = 0; row < tile.rect.rows; ++row) {
      simd::unpack_nibbles(in + row * storage.code_row_bytes, bytes, codes + row * pitch);
    }
    return codes;
  }

  bool decode_ordinary(const Tile& tile, float* out, bool stream) {
    if (!find_factors(tile)) return false;
    const simd::Spread factors = spread_blocks(tile, factors_.data(), spread_);
    if (!has_nibble_runs(tile, factors)) {
      return simd::decode(with_.element, read_codes(tile), factors, tile.size(), out,
                          {.keep_negative_zero = with_.decodes_negative_zero, .stream = stream});
    }
    simd::decode_nibbles(*nibble_values_, lines_of(tile), factors, out, stream);
    return true;
  }

  [[nodiscard]] bool has_nibble_runs(const Tile& tile, simd::Spread factors) const {
    return nibble_values_ && (tile.rect.cols | Index{1} << factors.shift) % simd::kNibbleRun == 0;
  }

  /// Straight into a result that stays in the cache. False unless the tile is an ordinary one.
  bool decode_transposed(const Tile& tile) {
    const Rect& rect = tile.rect;
    const Rect& area = tiles_.area();
    if (!nibble_values_ || plan_.transform.size > 0 || result_.size() >= kLeastStreamedValues ||
        !is_inside(rect) || rect.rows % simd::kNibblePiece.rows != 0 ||
        rect.cols % simd::kNibblePiece.cols != 0 || tile.block_count() == 1 || !find_factors(tile))
      return false;
    // The next tile has a few scales in each of many rows, which no processor fetches by itself.
    const simd::Lines scales = scale_lines_of(tile);
    for (Index line = scales.count; line < 2 * scales.count; ++line)
      simd::prefetch_beyond<2>(scales.start, line * scales.stride);
    const simd::Spread factors = spread_blocks(tile, factors_.data(), spread_);
    if (!has_nibble_runs(tile, factors)) return false;
    const Index across = tile.pitch >> factors.shift;
    float* down = transposed_.fit(round_up(across, simd::kMostLanes) * rect.rows);
    simd::transpose(factors.factors, across, {rect.rows, across}, down, rect.rows);
    simd::decode_nibbles_down(*nibble_values_, lines_of(tile), {down, factors.shift},
                              &result_[(rect.col - area.col) * area.rows + rect.row - area.row],
                              area.rows);
    return true;
  }

  void decode_extended(const Tile& tile, float* out) const {
    const numeric::Decoder decoder = decoder_of(plan_, tensor_);
    const Rect& rect = tile.rect;
    for (Index row = rect.row; row < rect.row_end(); ++row, out += tile.pitch) {
      read_extended_elements(plan_, tensor_.codes.data(), tensor_.scales.data(),
                             {row, rect.col, 1, rect.cols}, out);
      const numeric::TensorScale tensor_scale = read_tensor_scale(tensor_, decoder, row);
      Index block = plan_.block_index(row, rect.col);
      Index end = plan_.block.cols - rect.col % plan_.block.cols;
      for (Index i = 0; i < rect.cols; end += plan_.block.cols) {
        const float scale = read_block_record(plan_, tensor_.scales.data(), block++).scale;
        const float factor = numeric::stored_decode_factor(with_, decoder, scale, tensor_scale);
        for (const Index stop = std::min(end, rect.cols); i < stop; ++i)
          out[i] = numeric::decoded_value(out[i], factor);
      }
    }
  }

  /// For the rare tile with NaN, infinity or overflow.
  void decode_one_by_one(const Tile& tile, float* out) const {
    for (Index row = 0; row < tile.rect.rows; ++row) {
      for (Index col = 0; col < tile.rect.cols; ++col) {
        out[row * tile.pitch + col] =
            reference::decode_value(plan_, tensor_, tile.rect.row + row, tile.rect.col + col);
      }
    }
  }

  void undo_transform(const Tile& tile, float* values) {
    simd::hadamard_inverse(plan_.transform, values, tile.size());
    if (is_below(values, tile.size(), numeric::kFloatMax)) return;
    std::replace_if(values, values + tile.size(), numeric::is_nan,
                    numeric::from_bits(numeric::kQuietNan));
  }

  void store(const Tile& tile, const float* values) {
    const Rect& area = tiles_.area();
    const Index left = std::max(tile.rect.col, area.col);
    const Rect rect = {tile.rect.row - area.row, left - area.col, tile.rect.rows,
                       std::min(tile.rect.col_end(), area.col_end()) - left};
    values += left - tile.rect.col;
    const bool streams = result_.size() >= kLeastStreamedValues;
    const auto copy = streams ? simd::stream_rows : copy_rows<float>;
    const Extent extent = {rect.rows, rect.cols};
    if (!tiles_.transposes())
      return copy(values, tile.pitch, extent, &result_[rect.row * area.cols + rect.col], area.cols);
    float* out = &result_[rect.col * area.rows + rect.row];
    const Index pitch = round_up(rect.rows, simd::kMostLanes);
    float* transposed = transposed_.fit(round_up(rect.cols, simd::kMostLanes) * pitch);
    simd::transpose(values, tile.pitch, extent, transposed, pitch);
    copy(transposed, pitch, extent.transposed(), out, area.rows);
  }

  static bool is_below(const float* values, Index count, float limit) {
    return simd::largest_bits(values, count) <= numeric::to_bits(limit);
  }

  const Plan& plan_;
  const numeric::Arithmetic& with_;
  const QuantizedView& tensor_;  // with linear scales
  const WindowTiles& tiles_;
  std::span<float> result_;
  std::optional<simd::NibbleValues> nibble_values_;
  std::vector<numeric::TensorScale> tensor_scales_;
  TileTensorScales tensor_scale_arrays_;
  Scratch<std::uint8_t> scale_codes_;
  Scratch<std::uint8_t> codes_;
  Scratch<float> scales_;
  Scratch<float> factors_;
  Scratch<float> spread_;
  Scratch<float> values_;
  Scratch<float> transposed_;
};

}  // namespace

void dequantize_window(const Plan& plan, const QuantizedView& tensor, const Window& window) {
  const WindowTiles tiles(plan, window);
  TileDecoder decoder(plan, tensor, tiles, window.values);
  for (Index index = 0; index < tiles.grid().count(); ++index) decoder.decode(index);
  simd::finish_streaming();
}

void dequantize_tensor(const QuantizedView& tensor, std::span<float> values,
                       const Executor& executor) {
  const Plan plan = make_plan(tensor.scheme, tensor.shape, DType::f32);
  Buffer<std::uint8_t> rearranged;
  const QuantizedView linear = with_linear_scales(tensor, rearranged);
  const Extent whole = folded(tensor.shape);
  const WindowTiles tiles(plan, {{0, 0, whole.rows, whole.cols}, false, values});
  executor.run(tiles.grid().count(), tiles.grid().tile.size(), [&](Items& items) {
    TileDecoder decoder(plan, linear, tiles, values);
    for (Index index = items.take(); index >= 0; index = items.take()) decoder.decode(index);
    simd::finish_streaming();
  });
}

}  // namespace fp4lab::detail
