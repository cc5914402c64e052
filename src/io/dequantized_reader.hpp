// The values of one of our own quantized tensors, a piece at a time.
#pragma once

#include <span>

#include "cpu/executor.hpp"
#include "io/quantized_format.hpp"
#include "tensor/plan.hpp"

namespace fp4lab::io {

/// What the header of a file says about a tensor.
struct Described {
  QuantizedTensor tensor;  // as `describe_quantized` gives it
  std::optional<int> block_axis;

  /// Throws as `load_quantized` does.
  static Described of(const Checkpoint& checkpoint, const std::string& name,
                      const LoadSettings& dump) {
    return {describe_quantized(checkpoint, name, dump), recorded_axis(checkpoint, name)};
  }
  [[nodiscard]] Shape shape() const { return restored_shape(tensor.shape, block_axis); }
};

/// Gives the values in the order of axes that they had before they were quantized.
class DequantizedReader {
 public:
  /// A device other than the CPU decodes the whole tensor here. Throws as `load_quantized` does.
  DequantizedReader(const Checkpoint& checkpoint, const std::string& name,
                    const Described& described, const Options& options);
  DequantizedReader(const DequantizedReader&) = delete;
  DequantizedReader& operator=(const DequantizedReader&) = delete;
  ~DequantizedReader() = default;

  /// Of the result as a matrix. A piece's values follow one another there, and most pieces fit the
  /// cache.
  [[nodiscard]] const detail::TileGrid& pieces() const { return pieces_; }
  /// On the calling thread, in IEEE's default mode. `values` must have the piece's size.
  void decode(const detail::Rect& piece, std::span<float> values) const;

 private:
  void decode_small_slices(const detail::Rect& piece, std::span<float> values) const;
  void decode_window(const detail::Rect& window, bool transposes, std::span<float> values) const;

  MappedQuantized mapped_;
  Buffer<std::uint8_t> linear_scales_;
  QuantizedView view_;
  detail::Plan plan_;
  detail::Index inner_;  // the values that the last axis was moved past, or 1
  detail::TileGrid pieces_;
  Buffer<float> from_device_;
};

}  // namespace fp4lab::io
