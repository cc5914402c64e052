#pragma once

#include <cstdint>
#include <vector>

namespace fp4lab::oracle {

/// A row-major matrix.
template <class T>
struct Grid {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::vector<T> items;

  Grid() = default;
  Grid(std::int64_t row_count, std::int64_t col_count)
      : rows(row_count), cols(col_count), items(row_count * col_count) {}

  T& operator()(std::int64_t row, std::int64_t col) { return items.at(row * cols + col); }
  const T& operator()(std::int64_t row, std::int64_t col) const {
    return items.at(row * cols + col);
  }
};

/// The part that starts at (top, left), padded with zeros where it reaches beyond the grid.
template <class T>
Grid<T> window(const Grid<T>& grid, std::int64_t top, std::int64_t left, std::int64_t rows,
               std::int64_t cols) {
  Grid<T> part(rows, cols);
  for (std::int64_t row = 0; row < rows && top + row < grid.rows; ++row) {
    for (std::int64_t col = 0; col < cols && left + col < grid.cols; ++col) {
      part(row, col) = grid(top + row, left + col);
    }
  }
  return part;
}

template <class T>
Grid<T> transposed(const Grid<T>& grid) {
  Grid<T> result(grid.cols, grid.rows);
  for (std::int64_t i = 0; i < grid.rows; ++i) {
    for (std::int64_t j = 0; j < grid.cols; ++j) result(j, i) = grid(i, j);
  }
  return result;
}

/// How many pieces of `size` cover `extent`.
inline std::int64_t pieces(std::int64_t extent, std::int64_t size) {
  return (extent + size - 1) / size;
}

}  // namespace fp4lab::oracle
