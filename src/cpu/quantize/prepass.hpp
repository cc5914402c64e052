// What has to be known of the whole tensor before its first tile can be quantized.
#pragma once

#include <optional>
#include <vector>

#include "cpu/executor.hpp"
#include "cpu/quantize/tile_loader.hpp"
#include "cpu/quantize/tiling.hpp"

namespace fp4lab::detail {

// The largest finite magnitude of each block, in a tile or in the whole tensor.

class TileMaxima {
 public:
  /// For the part of each block that lies in the loaded tile, with the pitch `tile.across`.
  /// Has the loader remove what is not finite.
  float* find(const Tile& tile, TileLoader& loader);

 private:
  std::uint32_t scan(const Tile& tile, const float* values);

  Scratch<float> maxima_;
  Scratch<float> folded_;
};

/// The FP32 bits of the largest magnitude; NaN and infinity win. It reads the stored codes without
/// widening them, which runs at the speed of memory.
std::uint32_t largest_stored_bits(const simd::Lines& lines, DType dtype, const Executor& executor);

/// A pass over the tensor for blocks of any size; row-major.
std::vector<float> find_maxima(const TensorView& tensor, const Plan& plan, Extent block,
                               const Executor& executor);

/// The tensor's maximum, after the plan's transform.
float find_tensor_amax(const TensorView& tensor, const Plan& plan, const Executor& executor);

/// The tables are filled only where a tile cannot hold a row or a block, so they stay small.
struct Prepass {
  Tiling tiling;
  numeric::TensorScale tensor_scale{};  // unless each row has its own
  std::vector<float> row_amax{};        // for `global=row`
  std::vector<float> block_amax{};
  std::vector<float> block_scale{};  // for a rule that searches
  /// A device's result, whose codes and block scales are then measured in place of the pipeline's.
  std::optional<QuantizedTensor> given{};
};

/// Whether the plan uses the tensor's measured maximum.
bool needs_tensor_amax(const Plan& plan);

/// The share of a call's progress that its prepass stands for.
double prepass_share(const Plan& plan);

/// `known_amax` spares the pass for the maximum, and receives it if it is made. `row_amax` likewise
/// stands for the rows' own maxima.
Prepass run_prepass(const TensorView& tensor, const Plan& plan, const Executor& executor,
                    std::optional<float>& known_amax, std::span<const float> row_amax = {});

}  // namespace fp4lab::detail
