// A figure for each part of a tensor, coarse enough for a picture.
#pragma once

#include <vector>

#include "fp4lab/options.hpp"
#include "fp4lab/scheme.hpp"
#include "fp4lab/tensor.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail {

struct CellMap {
  Extent size{};  // of the tensor
  Extent cell{};
  std::vector<double> cells{};  // row by row

  [[nodiscard]] Index down() const { return ceil_div(size.rows, cell.rows); }
  [[nodiscard]] Index across() const { return ceil_div(size.cols, cell.cols); }
  [[nodiscard]] Index index_of(Index row, Index col) const {
    return row / cell.rows * across() + col / cell.cols;
  }
};

/// Zeros, for a tensor that is not empty. A cell is `unit`, doubled until there are few enough.
CellMap blank_map(Extent size, Extent unit);

/// Each cell's squared error, as a share of the mean squared value of the whole tensor, in
/// decibels. It is NaN where there is no error, or no finite value.
CellMap map_errors(const TensorView& tensor, const Scheme& scheme, const Options& options);

}  // namespace fp4lab::detail
