#include "io/dequantized_reader.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cpu/quantize/dequantize.hpp"
#include "fp4lab/quantize.hpp"
#include "fp4lab/weights.hpp"
#include "numeric/float_mode.hpp"
#include "tensor/scale_layout.hpp"
#include "tensor/storage.hpp"

namespace fp4lab {
namespace io {
namespace {

using detail::Extent;
using detail::Index;
using detail::Rect;

/// Moving the last axis back turns [outer, inner, last] into [outer, last, inner].
Index inner_size(const Described& described) {
  const Shape& shape = described.tensor.shape;
  if (!described.block_axis || detail::folded(shape).size() == 0) return 1;
  return std::accumulate(shape.begin() + *described.block_axis, shape.end() - 1, Index{1},
                         std::multiplies());
}

Extent result_extent(const Shape& shape, Index inner) {
  const Extent values = detail::folded(shape);
  return inner == 1 ? values : Extent{values.size() / inner, inner};
}

detail::Plan plan_of(const QuantizedView& tensor) {
  const numeric::DefaultFloatMode float_mode;
  detail::checked_storage(tensor);
  return detail::make_plan(tensor.scheme, tensor.shape, DType::f32);
}

/// Where a row of the result is a column of the codes, few rows would waste their cache lines.
detail::TileGrid cut_into_pieces(Extent result, bool transposes) {
  constexpr Index kValues = 1 << 16;  // the cache must hold a piece and the file's copy of it
  constexpr Index kMostValues = 1 << 21;
  constexpr Index kTransposedRows = 64;
  if (result.size() == 0) return {{}, {1, 1}};
  Index rows = kValues / result.cols;
  if (transposes) rows = std::min(std::max(rows, kTransposedRows), kMostValues / result.cols);
  if (rows == 0) return {result, {1, kValues}};
  return {result,
          {static_cast<Index>(std::bit_floor(static_cast<std::size_t>(rows))), result.cols}};
}

}  // namespace

DequantizedReader::DequantizedReader(const Checkpoint& checkpoint, const std::string& name,
                                     const Described& described, const Options& options)
    : mapped_(checkpoint, name, described.tensor),
      view_(detail::with_linear_scales(mapped_.view(), linear_scales_)),
      plan_(plan_of(view_)),
      inner_(inner_size(described)),
      pieces_(cut_into_pieces(result_extent(view_.shape, inner_),
                              (inner_ > 1) != plan_.spec().transposed)) {
  if (options.device.kind() == Device::Kind::cpu) return;
  from_device_.resize(plan_.values.size());
  dequantize_into(view_, from_device_, detail::without_progress(options));
}

void DequantizedReader::decode(const Rect& piece, std::span<float> values) const {
  if (inner_ == 1) return decode_window(piece, false, values);
  constexpr Index kLeastWindow = 1 << 12;  // a smaller one takes longer to set up than to decode
  const Index last = view_.shape.back();
  if (inner_ * last < kLeastWindow) return decode_small_slices(piece, values);
  for (Index row = piece.row; row < piece.row_end();) {
    const Index rows = std::min(last - row % last, piece.row_end() - row);
    decode_window({row / last * inner_ + piece.col, row % last, piece.cols, rows}, true,
                  values.subspan((row - piece.row) * piece.cols, rows * piece.cols));
    row += rows;
  }
}

// All the slices that the piece meets make one window, which is then put in order.
void DequantizedReader::decode_small_slices(const Rect& piece, std::span<float> values) const {
  const Index last = view_.shape.back();
  const Index first = piece.row / last;
  const Index slices = detail::ceil_div(piece.row_end(), last) - first;
  Buffer<float> stored(slices * inner_ * last);
  decode_window({first * inner_, 0, slices * inner_, last}, false, stored);
  float* out = values.data();
  for (Index row = piece.row, slice = 0, place = row % last; row < piece.row_end(); ++row) {
    for (Index col = piece.col; col < piece.col_end(); ++col)
      *out++ = stored[(slice * inner_ + col) * last + place];
    if (++place < last) continue;
    place = 0;
    ++slice;
  }
}

void DequantizedReader::decode_window(const Rect& window, bool transposes,
                                      std::span<float> values) const {
  if (from_device_.empty())
    return detail::dequantize_window(plan_, view_, {window, transposes, values});
  const Index cols = detail::folded(view_.shape).cols;
  for (Index row = 0; row < window.rows; ++row) {
    const float* line = &from_device_[(window.row + row) * cols + window.col];
    for (Index col = 0; col < window.cols; ++col)
      values[transposes ? col * window.rows + row : row * window.cols + col] = line[col];
  }
}

}  // namespace io

DequantizedTensor load_dequantized(const Checkpoint& checkpoint, std::string_view name,
                                   const LoadSettings& dump, const Options& options) {
  const std::string base(name);
  const auto described = io::Described::of(checkpoint, base, dump);
  const io::DequantizedReader reader(checkpoint, base, described, options);
  const detail::TileGrid& pieces = reader.pieces();
  DequantizedTensor result = {described.shape(), Buffer<float>(pieces.area.size())};
  const detail::Executor executor(options);
  executor.for_each(pieces.count(), pieces.tile.size(), [&](detail::Index item) {
    const detail::Rect piece = pieces.rect(item);
    reader.decode(piece,
                  std::span(result.values)
                      .subspan(piece.row * pieces.area.cols + piece.col, piece.rows * piece.cols));
  });
  executor.finish();
  return result;
}

}  // namespace fp4lab
