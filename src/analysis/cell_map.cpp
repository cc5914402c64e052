#include "analysis/cell_map.hpp"

#include <cmath>

#include "analysis/decibels.hpp"
#include "fp4lab/quantize.hpp"
#include "numeric/float_mode.hpp"
#include "scheme/spec.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

/// One block, unless that would leave too coarse a picture.
Extent unit_of(const SchemeSpec& spec) {
  const auto side = [](Index extent) { return extent == kWhole || extent > 256 ? 1 : extent; };
  const Extent block = {side(spec.block.rows), side(spec.block.cols)};
  return spec.transposed ? Extent{block.cols, block.rows} : block;
}

}  // namespace

CellMap blank_map(Extent size, Extent unit) {
  constexpr Extent kMostCells = {64, 96};
  CellMap map = {size, unit};
  while (map.down() > kMostCells.rows) map.cell.rows *= 2;
  while (map.across() > kMostCells.cols) map.cell.cols *= 2;
  map.cells.resize(map.down() * map.across());
  return map;
}

CellMap map_errors(const TensorView& tensor, const Scheme& scheme, const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  CellMap map = blank_map({tensor.rows(), tensor.cols()}, unit_of(scheme.spec()));
  const Buffer<float> decoded = dequantize(quantize(tensor, scheme, options), options);
  std::vector<double> counts(map.cells.size());
  double signal = 0;
  double values = 0;
  for (Index row = 0, i = 0; row < tensor.rows(); ++row) {
    for (Index col = 0; col < tensor.cols();) {
      const Index cell = map.index_of(row, col);
      for (const Index end = std::min(col + map.cell.cols, tensor.cols()); col < end; ++col, ++i) {
        const double value = read_value(tensor, row, col);
        const double error = decoded[i] - value;
        if (!std::isfinite(error)) continue;
        map.cells[cell] += error * error;
        ++counts[cell];
        signal += value * value;
        ++values;
      }
    }
  }
  for (std::size_t i = 0; i < counts.size(); ++i) {
    map.cells[i] =
        map.cells[i] > 0 ? to_decibels(map.cells[i] / counts[i] / (signal / values)) : NAN;
  }
  return map;
}

}  // namespace fp4lab::detail
