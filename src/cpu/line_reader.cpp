#include "cpu/line_reader.hpp"

#include <algorithm>

#include "cpu/quantize/simd/kernels.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {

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
      read_row(tensor_, row, lines.col, lines.cols, out);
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

}  // namespace fp4lab::detail
