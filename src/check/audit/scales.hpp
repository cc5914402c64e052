// What a matrix's block scales show by themselves.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "fp4lab/verdict.hpp"
#include "io/packed/reader.hpp"
#include "quantize/job.hpp"

namespace fp4lab::auditing {

using detail::Index;

/// Blocks by the byte of their scale.
struct ScaleCensus {
  struct Tally {
    Index blocks = 0;
    Index with_values = 0;  // whose codes are not all zero
    Index first = -1;       // the first block, counted through the whole weight
    Index first_with_values = -1;
  };
  io::PackedFormat format = io::PackedFormat::nvfp4;
  std::array<Tally, 256> by_byte{};

  ScaleCensus& operator+=(const ScaleCensus& other);
  [[nodiscard]] Index blocks() const;
  [[nodiscard]] Index saturated() const;
  /// The largest finite scale over codes that are not all zero, or else 0.
  [[nodiscard]] float largest_scale() const;
};

ScaleCensus count_scales(const io::PackedReader& reader, io::RowRange matrix,
                         const detail::Job& job);

/// NaN, negative and zero scales. `cols` is the width of the weight.
std::vector<Finding> unusable_scales(const ScaleCensus& census, Index cols);

std::optional<Finding> saturation(const ScaleCensus& census, double max_share);

}  // namespace fp4lab::auditing
