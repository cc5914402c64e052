// 4over6 and `best`: quantize each block under several scales, and keep the one with least error.
#pragma once

#include <vector>

#include "cpu/quantize/tiling.hpp"

namespace fp4lab::detail {

class ScaleSearch {
 public:
  explicit ScaleSearch(const numeric::Arithmetic& with) : with_(with) {}

  /// The scales of a tile of whole blocks, whose maxima are `amax`.
  void search(const Tile& tile, const float* values, const float* amax,
              const simd::TensorScales& tensor_scales, simd::Prefetcher next, float* scales);

  /// For a block that spans tiles. Begins with `blocks` blocks. `tensor_scales` must stay valid
  /// until `choose`.
  void start(const float* amax, const simd::TensorScales& tensor_scales, Index blocks);
  /// Adds the errors of a tile: all of every block, or the next cells of a single one.
  void add(const Tile& tile, const float* values, simd::Prefetcher next);
  void choose(float* scales);

 private:
  void search_in_panels(const Tile& tile, const float* values,
                        const numeric::TensorScale& tensor_scale, float* scales);
  void value_errors(const Tile& tile, const float* values, const float* scales,
                    simd::Prefetcher next);
  void add_block_errors(const Tile& tile, double* errors);

  const numeric::Arithmetic& with_;
  simd::TensorScales tensor_scales_;
  Index blocks_ = 0;
  Index pitch_ = 0;  // from one candidate's blocks to the next's
  Scratch<float> candidates_;
  std::vector<double> errors_;
  Scratch<float> weights_;
  Scratch<float> factors_;
  Scratch<float> spread_;
  Scratch<float> work_;
  Scratch<float> run_sums_;
};

}  // namespace fp4lab::detail
