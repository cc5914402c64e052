#include "cpu/gemm/reference_product.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cpu/executor.hpp"
#include "cpu/gemm/simd/reference.hpp"
#include "fp4lab/error.hpp"

namespace fp4lab::detail {
namespace {

Extent extent_of(ReferenceOperand operand) {
  const Extent extent{operand.tensor.rows(), operand.tensor.cols()};
  return operand.transposed ? extent.transposed() : extent;
}

/// A tile packs its rows of both operands anew, so tiles are as large as the threads allow.
TileGrid reference_tiles(Extent result, Index threads) {
  // With few columns, the rows of a are used too briefly to be fetched from a far cache.
  const Extent largest = {std::clamp<Index>(8 * result.cols, 48, 1032), 2304};
  constexpr Index kLeastSide = 96;
  Extent tiles = {ceil_div(result.rows, largest.rows), ceil_div(result.cols, largest.cols)};
  const auto sides = [&] {
    return Extent{ceil_div(result.rows, tiles.rows), ceil_div(result.cols, tiles.cols)};
  };
  const auto is_shared_evenly = [&] {
    return 16 * tiles.size() >= 15 * round_up(tiles.size(), threads);
  };
  while (!is_shared_evenly() && std::max(sides().rows, sides().cols) > kLeastSide)
    ++(sides().rows >= sides().cols ? tiles.rows : tiles.cols);
  return {result,
          {round_up(sides().rows, simd::kReferenceMultiple.rows),
           round_up(sides().cols, simd::kReferenceMultiple.cols)}};
}

}  // namespace

Extent reference_extent(ReferenceOperand a, ReferenceOperand b) {
  const Extent left = extent_of(a);
  const Extent right = extent_of(b);
  if (left.cols != right.cols) {
    throw InputError(fmt::format("cannot multiply a, {}x{}, by the transpose of b, {}x{}",
                                 left.rows, left.cols, right.rows, right.cols));
  }
  return folded({left.rows, right.rows});
}

void reference_product_into(ReferenceOperand a, ReferenceOperand b, ReferenceSums sums,
                            const Options& options) {
  const Extent result = reference_extent(a, b);
  if (result.size() != std::ssize(sums.values)) {
    throw InputError(fmt::format("a product of {}x{} does not fit {} sums", result.rows,
                                 result.cols, sums.values.size()));
  }
  const Index depth = extent_of(a).cols;
  const Executor executor(options);
  if (depth == 0 && !sums.continues) std::ranges::fill(sums.values, 0.0);
  if (depth > 0 && result.size() > 0) {
    const TileGrid grid = reference_tiles(result, executor.most_threads());
    // Some tens of multiply-adds take as long as quantizing a value, the executor's unit of cost.
    const Index cost =
        grid.rect(0).rows * grid.rect(0).cols * std::min<Index>(depth / 32 + 1, 1024);
    executor.run(grid.count(), cost, [&](Items& items) {
      Buffer<std::byte> scratch;
      for (Index item = items.take(); item >= 0; item = items.take())
        simd::multiply_reference_tile({a, b, grid.rect(item), depth, sums, result.cols}, scratch);
    });
  }
  executor.finish();
}

Buffer<double> reference_product(ReferenceOperand a, ReferenceOperand b, const Options& options) {
  Buffer<double> result(reference_extent(a, b).size());
  reference_product_into(a, b, {result}, options);
  return result;
}

}  // namespace fp4lab::detail
