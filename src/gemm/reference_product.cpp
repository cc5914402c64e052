#include "gemm/reference_product.hpp"

// Eigen's order of summation follows its thread count and cache sizes, so neither is left to it.
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_CPUID
#define EIGEN_DEFAULT_L1_CACHE_SIZE (32 * 1024)
#define EIGEN_DEFAULT_L2_CACHE_SIZE (512 * 1024)
#define EIGEN_DEFAULT_L3_CACHE_SIZE (4096 * 1024)
// Under a name of its own, this copy cannot be merged with a program's differently set Eigen.
#define Eigen fp4lab_eigen  // NOLINT(readability-identifier-naming)

#include <fmt/format.h>

#include <Eigen/Core>
#include <algorithm>

#include "fp4lab/error.hpp"
#include "quantize/job.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr Index kTileSide = 384;
constexpr Index kTileDepth = 256;

Extent extent_of(ReferenceOperand operand) {
  const Extent extent{operand.tensor.rows(), operand.tensor.cols()};
  return operand.transposed ? extent.transposed() : extent;
}

void load_tile(ReferenceOperand operand, Rect rect, Matrix& tile) {
  const TensorView& view = operand.tensor;
  const Rect from = operand.transposed ? rect.transposed() : rect;
  const Index bytes = dtype_bytes(view.dtype());
  const Index step = col_stride(view) * bytes;
  tile.resize(rect.rows, rect.cols);
  for (Index row = 0; row < from.rows; ++row) {
    const std::byte* line = view.memory().data() + row_offset(view, from.row + row) * bytes;
    for (Index col = 0; col < from.cols; ++col) {
      (operand.transposed ? tile(col, row) : tile(row, col)) =
          read_value(line + (from.col + col) * step, view.dtype());
    }
  }
}

}  // namespace

Buffer<double> reference_product(ReferenceOperand a, ReferenceOperand b, const Options& options) {
  const Extent left = extent_of(a);
  const Extent right = extent_of(b);
  if (left.cols != right.cols) {
    throw InputError(fmt::format("cannot multiply a, {}x{}, by the transpose of b, {}x{}",
                                 left.rows, left.cols, right.rows, right.cols));
  }
  Buffer<double> result(folded({left.rows, right.rows}).size());
  Eigen::Map<Matrix> whole(result.data(), left.rows, right.rows);

  const Index across = ceil_div(right.rows, kTileSide);
  const Job job(options);
  job.run(ceil_div(left.rows, kTileSide) * across, kTileSide * kTileSide, [&](Items& items) {
    Matrix a_tile;
    Matrix b_tile;
    for (Index item = items.take(); item >= 0; item = items.take()) {
      const Index row = item / across * kTileSide;
      const Index col = item % across * kTileSide;
      auto sums = whole.block(row, col, std::min(kTileSide, left.rows - row),
                              std::min(kTileSide, right.rows - col));
      sums.setZero();
      for (Index k = 0; k < left.cols; k += kTileDepth) {
        const Index depth = std::min(kTileDepth, left.cols - k);
        load_tile(a, {row, k, sums.rows(), depth}, a_tile);
        load_tile(b, {col, k, sums.cols(), depth}, b_tile);
        sums.noalias() += a_tile * b_tile.transpose();
      }
    }
  });
  job.finish();
  return result;
}

}  // namespace fp4lab::detail
