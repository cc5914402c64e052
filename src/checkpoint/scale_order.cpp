// Which order block scales are in, and what is padding, where their shape does not say.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "checkpoint/weights.hpp"
#include "tensor/scale_layout.hpp"

namespace fp4lab::checkpoint {
namespace {

constexpr Index kMostScalesRead = 1 << 17;
constexpr std::size_t kMostWeightsAsked = 16;
/// By chance, the two orders differ by about one standard deviation.
constexpr double kLeastDeviations = 8;

int scale_byte(const StoredTensor& scales, ScaleLayout order, Index cols, Index row, Index col) {
  return std::to_integer<int>(scales.bytes()[detail::scale_offset(order, cols, row, col)]);
}

/// The sum of squares that remains once each row and each column has its own mean. A scale's byte
/// is close to its logarithm, so that is the fit of a size for each output and each input.
double unexplained_spread(const StoredTensor& scales, ScaleLayout order, Extent extent) {
  constexpr Index kRun = 4;  // of a row's scales, which lie together in either order
  const std::byte* const stored = scales.bytes().data();
  std::vector<std::uint8_t> line(extent.cols);
  std::vector<std::int32_t> col_sums(extent.cols);  // of little more than kMostScalesRead bytes
  double spread = 0;
  double total = 0;
  for (Index row = 0; row < extent.rows; ++row) {
    const std::byte* run = stored + detail::scale_offset(order, extent.cols, row, 0);
    const Index pitch = detail::scale_offset(order, extent.cols, 0, kRun);
    const Index whole = detail::round_down(extent.cols, kRun);
    for (Index col = 0; col < whole; col += kRun)
      std::memcpy(&line[col], run + col / kRun * pitch, kRun);
    for (Index col = whole; col < extent.cols; ++col)
      line[col] = static_cast<std::uint8_t>(scale_byte(scales, order, extent.cols, row, col));
    Index sum = 0;
    Index squares = 0;
    for (Index col = 0; col < extent.cols; ++col) {
      const std::uint16_t byte = line[col];
      sum += byte;
      squares += static_cast<std::uint16_t>(byte * byte);
      col_sums[col] += byte;
    }
    const auto row_sum = static_cast<double>(sum);
    spread += static_cast<double>(squares) - row_sum * row_sum / static_cast<double>(extent.cols);
    total += row_sum;
  }
  for (const double sum : col_sums) spread -= sum * sum / static_cast<double>(extent.rows);
  return spread + total * total / static_cast<double>(extent.rows * extent.cols);
}

}  // namespace

std::optional<ScaleLayout> order_shown_by(const StoredTensor& scales, const Geometry& geometry) {
  const Index cols = geometry.scales.cols;
  if (scales.bytes().empty()) return std::nullopt;
  const Index rows = std::min(geometry.scales.rows, round_up(kMostScalesRead / cols + 1, 128));
  const double linear = unexplained_spread(scales, ScaleLayout::linear, {rows, cols});
  const double tiled = unexplained_spread(scales, ScaleLayout::swizzled_128x4, {rows, cols});
  // Without a pattern, each order explains a chi-square's worth of the spread. The floor keeps a
  // few stray bytes among equal ones from counting as a pattern.
  const double variance =
      std::max(std::max(linear, tiled) / static_cast<double>(rows * cols), 0.25);
  const double deviation = variance * 2 * std::sqrt(static_cast<double>(rows + cols));
  if (std::abs(linear - tiled) < kLeastDeviations * deviation) return std::nullopt;
  return tiled < linear ? ScaleLayout::swizzled_128x4 : ScaleLayout::linear;
}

void settle_scale_order(const Checkpoint& checkpoint, std::span<Weight> weights) {
  std::vector<Weight*> open;
  Index lead = 0;  // of the tiled order
  const auto vote = [&](ScaleLayout order) { lead += order == ScaleLayout::linear ? -1 : 1; };
  for (Weight& weight : weights) {
    if (weight.defect || weight.layout->order != ScaleOrder::either) continue;
    if (weight.geometry.order_is_open) {
      open.push_back(&weight);
    } else {
      vote(weight.geometry.order);
    }
  }
  for (std::size_t i = 0; i < open.size(); i += open.size() / kMostWeightsAsked + 1) {
    if (const auto order = order_shown_by(checkpoint.read(open[i]->scales), open[i]->geometry)) {
      vote(*order);
    }
  }
  if (lead <= 0) return;
  for (Weight* weight : open) weight->geometry.order = ScaleLayout::swizzled_128x4;
}

void drop_padding(const Checkpoint& checkpoint, Weight& weight) {
  const Geometry& geometry = weight.geometry;
  Extent values = geometry.values;
  if (!may_be_padded_from(weight, values)) return;
  // ModelOpt gives no real block the scale zero. ComfyUI does, so there only a bias tells.
  if (weight.has_other_order()) {
    const StoredTensor scales = checkpoint.read(weight.scales);
    const auto is_zero = [&](Index row, Index col) {
      return scale_byte(scales, geometry.order, geometry.scales.cols, row, col) == 0;
    };
    const auto is_padding = [&](Extent from) {
      if (from.rows < 0 || from.cols < 0) return false;
      for (Index row = from.rows; row < values.rows; ++row) {
        for (Index col = from.cols; col < values.cols / geometry.block.cols; ++col) {
          if (!is_zero(row, col)) return false;
        }
      }
      return true;
    };
    while (may_be_padded_from(weight, {values.rows - 1, values.cols}) &&
           is_padding({values.rows - 1, 0})) {
      --values.rows;
    }
    const Index fewer = values.cols - geometry.block.cols;
    if (may_be_padded_from(weight, {values.rows, fewer}) &&
        is_padding({0, fewer / geometry.block.cols})) {
      values.cols = fewer;
    }
  }
  if (const std::string bias = weight.module() + ".bias"; checkpoint.contains(bias)) {
    const Shape& shape = checkpoint.entry(bias).shape;
    if (shape.size() == 1 && may_be_padded_from(weight, {shape[0], values.cols})) {
      values.rows = shape[0];
    }
  }
  crop(weight, values);
}

}  // namespace fp4lab::checkpoint
