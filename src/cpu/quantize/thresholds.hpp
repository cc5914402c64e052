// A shortcut from 16-bit values to 4-bit codes, which never widens them.
//
// A block's scale depends only on its maximum, and under one scale a magnitude's code never falls
// as the magnitude grows. So a table gives the scale, and seven thresholds give the code. The
// tables are filled by the pipeline's own kernels, and therefore hold for every dialect.
#pragma once

#include <optional>
#include <vector>

#include "cpu/quantize/shortcut.hpp"
#include "cpu/quantize/simd/thresholds.hpp"

namespace fp4lab::detail {

class ThresholdQuantizer final : public Shortcut {
 public:
  /// Filling the tables takes as long as the shortcut saves on about half this many values.
  static constexpr Index kLeastValues = Index{1} << 20;

  /// Nothing, unless the scheme and the tensor suit it. `tensor` and `plan` must outlive it.
  static std::optional<ThresholdQuantizer> make(const TensorView& tensor, const Plan& plan);

  [[nodiscard]] std::uint32_t scan(Stages stages, const Executor& executor) const override;
  std::uint32_t quantize(Stages stages, const numeric::TensorScale& tensor_scale,
                         const QuantizedView& result, const Executor& executor) override;
  [[nodiscard]] double scan_cost() const override;
  [[nodiscard]] Index setup_cost() const override { return 2 * kLeastValues; }
  [[nodiscard]] Index pieces() const override;

  /// Valid until the next call for another tensor scale.
  const simd::ThresholdTables& tables_for(const numeric::TensorScale& tensor_scale);

 private:
  ThresholdQuantizer(const TensorView& tensor, const Plan& plan) : tensor_(&tensor), plan_(&plan) {}

  [[nodiscard]] bool has_cells() const;
  /// The last piece also takes the blocks that are left over.
  [[nodiscard]] Index first_block(Index piece) const;
  [[nodiscard]] const std::byte* start() const;

  const TensorView* tensor_;
  const Plan* plan_;
  std::optional<numeric::TensorScale> tabulated_;
  std::vector<std::uint8_t> scale_of_maximum_;
  std::vector<simd::Thresholds> thresholds_;
  std::vector<simd::Cells> cells_;
  simd::ThresholdTables tables_{};
};

}  // namespace fp4lab::detail
