#include "cpu/line_reader.hpp"

#include <algorithm>

#include "cpu/quantize/simd/kernels.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

void read_piece(const TensorView& tensor, Index row, Index first, Index count, float* out) {
  if (col_stride(tensor) != 1) return read_row(tensor, row, first, count, out);
  const Index bytes = dtype_bytes(tensor.dtype());
  const std::byte* start = tensor.memory().data() + (row_offset(tensor, row) + first) * bytes;
  simd::widen({start, 1, count * bytes, 0}, tensor.dtype(), out, count);
}

}  // namespace

LineReader::LineReader(const TensorView& tensor, bool transposed)
    : tensor_(tensor),
      transposed_(transposed),
      down_the_tensor_(col_stride(tensor) != 1 && row_stride(tensor) == 1) {
  if (down_the_tensor_) stride_ = col_stride(tensor);
  if (col_stride(tensor) == 1) stride_ = row_stride(tensor);
}

void LineReader::read(const Rect& lines, float* out, Index pitch) const {
  if (!stride_) {
    for (Index row = lines.row; row < lines.row_end(); ++row, out += pitch) {
      read_piece(tensor_, row, lines.col, lines.cols, out);
      std::fill(out + lines.cols, out + pitch, 0.0F);
    }
    return;
  }
  const Index bytes = dtype_bytes(tensor_.dtype());
  const Index first = tensor_.offset() + lines.row * *stride_ + lines.col;
  simd::widen(
      {tensor_.memory().data() + first * bytes, lines.rows, lines.cols * bytes, *stride_ * bytes},
      tensor_.dtype(), out, pitch);
}

void read_in_order(const TensorView& tensor, Index first, Index count, float* out) {
  for (Index done = 0; done < count;) {
    const Index col = (first + done) % tensor.cols();
    const Index length = std::min(count - done, tensor.cols() - col);
    read_piece(tensor, (first + done) / tensor.cols() % tensor.rows(), col, length, out + done);
    done += length;
  }
}

}  // namespace fp4lab::detail
