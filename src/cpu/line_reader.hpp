// Reads a matrix of any type and strides as FP32, in the direction in which its memory runs.
#pragma once

#include <optional>

#include "fp4lab/tensor.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail {

class LineReader {
 public:
  /// The matrix is the tensor, or its transpose. The tensor must outlive the reader.
  LineReader(const TensorView& tensor, bool transposed);

  /// Whether the lines are the matrix's columns, and not its rows.
  [[nodiscard]] bool by_columns() const { return down_the_tensor_ != transposed_; }

  /// The rows of `lines` count lines. Each goes to `out + i * pitch`, with zeros up to the pitch.
  void read(const Rect& lines, float* out, Index pitch) const;

 private:
  const TensorView& tensor_;
  bool transposed_;
  bool down_the_tensor_;
  std::optional<Index> stride_;  // in values, if lines are contiguous and evenly spaced
};

/// `count` values in row-major order from the item `first` on, and over again once the tensor ends.
void read_in_order(const TensorView& tensor, Index first, Index count, float* out);

}  // namespace fp4lab::detail
