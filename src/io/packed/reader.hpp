// The bytes of a packed weight, a few rows at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/packed/weights.hpp"

namespace fp4lab::io {

/// Rows of a weight, with its leading dimensions folded.
struct RowRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

class PackedReader {
 public:
  /// Maps the weight's entries. Throws InputError, as for a misfit.
  PackedReader(const Checkpoint& checkpoint, PackedWeight weight);

  [[nodiscard]] const PackedWeight& weight() const { return weight_; }
  [[nodiscard]] std::int64_t cols() const { return weight_.shape.back(); }

  /// The experts of a stack, or else the whole; none for an empty weight.
  [[nodiscard]] const std::vector<RowRange>& matrices() const { return matrices_; }
  /// A matrix in pieces small enough for the cache.
  [[nodiscard]] std::vector<RowRange> slabs(RowRange matrix) const;

  /// The tensor scale of a row's matrix, as it is stored.
  [[nodiscard]] std::optional<float> level(std::int64_t row) const;

  /// Rows of one matrix in fp4lab's own order, under a scheme that decodes as the layout's library
  /// does. GGUF's tensor scale is left out, since ggml applies it afterwards.
  [[nodiscard]] QuantizedTensor read(RowRange rows) const;

 private:
  void unpack_gguf(RowRange rows, QuantizedTensor& tensor) const;

  PackedWeight weight_;
  StoredTensor codes_;
  std::optional<StoredTensor> scales_;
  std::vector<float> levels_;
  std::vector<RowRange> matrices_;
};

/// The format in the dialect of the layout's library.
const Scheme& scheme_of(const PackedWeight& weight);

}  // namespace fp4lab::io
