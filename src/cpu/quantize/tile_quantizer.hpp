// The tuned pipeline on one thread: load, block maxima, scales, elements. A sink takes it from
// there, as codes or as decoded values.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/quantize/extended_quantizer.hpp"
#include "cpu/quantize/prepass.hpp"
#include "cpu/quantize/scale_search.hpp"
#include "cpu/quantize/tile_loader.hpp"
#include "cpu/quantize/tiling.hpp"

namespace fp4lab::detail {

class TileQuantizer {
 public:
  TileQuantizer(const TensorView& tensor, const Plan& plan, const Prepass& prepass,
                bool keeps_originals);

  /// Loads a tile and finds its scales.
  const Tile& start(Index index);

  /// The tile's codes, with `tile.pitch` of them to a row.
  std::uint8_t* codes();
  /// The stored form of each block's scale, with the pitch `tile.across`.
  const std::uint8_t* stored_scales();

  /// The tile's factors, if a multiplication and a rounding to nearest even are all that it needs.
  std::optional<simd::RoundTrip> round_trip();
  simd::Prefetcher take_prefetcher() { return loader_.take_prefetcher(); }

  /// Makes `scaled` and `elements`; under an extended scheme, only as far as `decode` and
  /// `clipping_threshold` need them.
  void round_elements();
  /// After round_elements: element * d, which may have overflowed. It may replace `elements`.
  float* decode(float* out);

  [[nodiscard]] const TileLoader& loader() const { return loader_; }
  /// Null for a plain scheme.
  [[nodiscard]] const ExtendedQuantizer* extended() const { return extended_.get(); }
  /// With the pitch `tile.across`.
  [[nodiscard]] const float* block_amax() const { return block_amax_; }
  /// v, for a block of the tile.
  [[nodiscard]] float wanted_scale(Index block, const numeric::TensorScale& tensor_scale) const;
  /// A value was clipped if its item of `scaled` is larger in magnitude.
  [[nodiscard]] float clipping_threshold() const {
    return extended_ ? 0 : numeric::clipping_threshold(with_.element);
  }
  [[nodiscard]] const float* scaled() const { return scaled_.data(); }
  [[nodiscard]] float* elements() { return elements_.data(); }
  /// Those of the tile's rows under `global=row`, and otherwise the tensor's.
  [[nodiscard]] std::span<const numeric::TensorScale> tensor_scales() const { return row_scales_; }

 private:
  const float* find_block_amax();
  void find_tensor_scales();
  const float* gather(const std::vector<float>& table, Scratch<float>& out) const;
  void scale_elements();
  void take_given();
  const float* draw_random();
  simd::Spread find_decode_factors();
  [[nodiscard]] bool has_blocks_of_vectors() const {
    return (tile_.block.cols | tile_.pitch | tile_.rect.col) % simd::kMostLanes == 0;
  }
  simd::Spread spread(const float* per_block) { return spread_blocks(tile_, per_block, spread_); }

  const Plan& plan_;
  const numeric::Arithmetic& with_;
  const Prepass& prepass_;
  Tile tile_;
  TileLoader loader_;
  TileMaxima maxima_;
  ScaleSearch search_;
  std::unique_ptr<ExtendedQuantizer> extended_;  // takes over once a tile is loaded

  std::vector<numeric::TensorScale> row_scales_;
  std::vector<numeric::TensorScale> stored_row_scales_;
  TileTensorScales tensor_scale_arrays_;
  simd::TensorScales tensor_scales_;
  const float* block_amax_ = nullptr;

  // One item a block.
  Scratch<float> amax_;
  Scratch<float> scales_;
  Scratch<float> factors_;
  Scratch<float> decode_factors_;
  Scratch<std::uint8_t> scale_codes_;
  // One item a value, or nearly.
  Scratch<float> spread_;
  Scratch<float> decode_spread_;
  Scratch<float> scaled_;
  Scratch<float> elements_;
  Scratch<float> random_;
  Scratch<std::uint32_t> counter_low_;
  Scratch<std::uint32_t> counter_high_;
  Scratch<std::uint8_t> codes_;
};

}  // namespace fp4lab::detail
