// A shortcut to E2M1 codes in blocks of 16 or 32, as every operand of the 4-bit recipes has them.
//
// It puts a block in each lane of a vector. Maxima, the Hadamard transform, Philox and the packing
// of codes then need no shuffles, and a tensor that is quantized by columns is read as it lies.
#pragma once

#include <optional>

#include "cpu/quantize/shortcut.hpp"
#include "cpu/quantize/simd/panels.hpp"
#include "tensor/plan.hpp"

namespace fp4lab::detail {

class PanelQuantizer final : public Shortcut {
 public:
  /// Nothing, unless the scheme and the tensor suit it. `tensor` and `plan` must outlive it.
  static std::optional<PanelQuantizer> make(const TensorView& tensor, const Plan& plan);

  [[nodiscard]] std::uint32_t scan(Stages stages, const Executor& executor) const override;
  std::uint32_t quantize(Stages stages, const numeric::TensorScale& tensor_scale,
                         const QuantizedView& result, const Executor& executor) override;
  [[nodiscard]] double scan_cost() const override;
  [[nodiscard]] Index pieces() const override { return grid().count(); }

 private:
  PanelQuantizer(const Plan& plan, const simd::PanelSource& source);

  [[nodiscard]] bool is_along_rows() const;
  /// Tiles follow the memory's order, so the grid's rows are the lines of memory.
  [[nodiscard]] TileGrid grid() const;
  [[nodiscard]] Rect tile(Index index) const;
  /// A tile of no whole number of panels starts early, and does some rows again.
  [[nodiscard]] Rect read_by(Index index) const;
  [[nodiscard]] const std::byte* start_of(const Rect& blocks) const;
  /// The results are for `read_by(index)`, and have `pitch` rows from one column to the next.
  [[nodiscard]] simd::Panels panels_of(Index index, Index pitch) const;
  std::uint32_t quantize_tile(Index index, const numeric::TensorScale& tensor_scale,
                              const QuantizedView& result, Buffer<std::uint8_t>& scratch) const;

  const Plan* plan_;
  simd::PanelSource source_;
  Index row_runs_;
  // Columns are counted in blocks. A thread takes a tile at a time.
  Extent area_;
  Extent tile_;
};

}  // namespace fp4lab::detail
