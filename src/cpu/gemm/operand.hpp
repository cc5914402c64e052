// One side of a product, as the models read it.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "fp4lab/quantized.hpp"
#include "numeric/fused_add.hpp"
#include "tensor/plan.hpp"

namespace fp4lab::detail {

/// Consecutive rows, or consecutive values of K.
struct Range {
  Index first = 0;
  Index size = 0;

  [[nodiscard]] constexpr Index end() const { return first + size; }
  friend bool operator==(const Range&, const Range&) = default;
};

/// Columns are those of K. Beyond the last, every element is 0 and every scale is 1.
/// Build and use it in the default floating-point mode.
class OperandReader {
 public:
  /// The parts must fit the shape, and outlive the reader.
  explicit OperandReader(const QuantizedView& tensor);

  [[nodiscard]] const QuantizedView& tensor() const { return tensor_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const SchemeSpec& spec() const { return plan_.spec(); }
  [[nodiscard]] Index rows() const { return plan_.stored.rows; }
  [[nodiscard]] Index cols() const { return plan_.stored.cols; }

  /// The stored scale of the block that holds a value.
  [[nodiscard]] float block_scale(Index row, Index col) const;
  /// The same, but 1 for a scale that spans K.
  [[nodiscard]] float inner_scale(Index row, Index col) const {
    return has_inner_scales(spec()) ? block_scale(row, col) : 1;
  }

  void read_elements(Index row, Range cols, float* elements) const;
  /// The same for codes, as they are stored. `cols` must start and end on a byte.
  void read_packed(Index row, Range cols, std::uint8_t* codes) const;
  void prefetch_codes(Index row, Range cols) const;
  /// The scale of every `stride`th column, which must not be wider than a block. Scales that span
  /// K belong to alpha, and are 1 here.
  void read_scales(Index row, Range cols, Index stride, float* scales) const;
  /// The same for several rows, which lie side by side: row i's scale j is at `j * pitch + i`.
  void read_scales(Range rows, Range cols, Index stride, float* scales, Index pitch) const;
  /// Each element times its scale, rounded to FP32 as dequantizing does it.
  void read_values(Index row, Range cols, float* values) const;

  [[nodiscard]] const std::uint8_t* row_codes(Index row) const {
    return tensor_.codes.data() + row * plan_.storage.code_row_bytes;
  }

 private:
  [[nodiscard]] const std::uint8_t* linear_scales() const {
    return unswizzled_scales_.empty() ? tensor_.scales.data() : unswizzled_scales_.data();
  }
  [[nodiscard]] Index stored_part(Range cols) const;
  [[nodiscard]] float scale_at(Index block) const;

  QuantizedView tensor_;
  Plan plan_;
  Buffer<std::uint8_t> unswizzled_scales_;
  std::array<float, 256> narrow_elements_{};
  std::array<float, 256> byte_scales_{};
};

}  // namespace fp4lab::detail
