// The sink that measures: a tile's decoded values against its inputs.
#pragma once

#include <optional>

#include "analysis/exact_sum.hpp"
#include "cpu/executor.hpp"
#include "cpu/quantize/tile_quantizer.hpp"
#include "fp4lab/analyze.hpp"
#include "fp4lab/quantize.hpp"

namespace fp4lab::detail {

/// One thread's totals.
class ErrorTally {
 public:
  /// `decoded` comes from `quantizer`, and is left with the transform undone.
  void add(const Plan& plan, const Tile& tile, Index strip_rows, const TileQuantizer& quantizer,
           float* decoded);
  /// The same straight after `quantizer.start`, and sooner. False, with nothing added, unless the
  /// scheme and the tile are plain ones.
  bool add_round_trip(const Plan& plan, const Tile& tile, Index strip_rows,
                      TileQuantizer& quantizer);
  ErrorTally& operator+=(const ErrorTally& other);
  [[nodiscard]] ErrorStats stats(const Plan& plan) const;

  /// For a caller that measures a tile itself: the sums of each strip, and the counts of the whole.
  void add_sums(const simd::ErrorSums& sums);
  void add_counts(const simd::Losses& losses, const Tile& tile, const TileLoader& loader);

 private:
  ExactSum signal_;
  ExactSum squared_error_;
  ExactSum error_sum_;
  ExactSum error_dot_signal_;
  ErrorStats counts_;
  Index non_finite_elements_ = 0;  // after the transform, which spreads a non-finite input
};

/// Of the elements and all their scales, without padding.
Index stored_bits(const Plan& plan);

/// Replaces each decoded value that overflowed by the largest finite one on its input's side.
void saturate_overflows(const float* values, Index count, float* decoded);

/// A whole tensor. `known_amax` is as for run_prepass.
ErrorStats measure(const TensorView& tensor, const Scheme& scheme, const Executor& executor,
                   std::optional<float>& known_amax);

/// For Prepass::given: the device's own result, or nothing if the device is the CPU.
inline std::optional<QuantizedTensor> device_codes(const TensorView& tensor, const Scheme& scheme,
                                                   const Executor& executor) {
  if (executor.options().device.kind() == Device::Kind::cpu) return std::nullopt;
  return quantize(tensor, scheme, without_progress(executor.options()));
}

}  // namespace fp4lab::detail
