// The factor on each sum: the tensor scales, and the block scales that span K.
#pragma once

#include <optional>
#include <vector>

#include "gemm/operand.hpp"

namespace fp4lab::detail {

class Alpha {
 public:
  Alpha(const Operand& a, const Operand& b, std::optional<float> given);

  /// False if neither operand has such a scale. The chain of steps then starts from c.
  [[nodiscard]] bool applies() const { return applies_; }
  [[nodiscard]] bool varies_by_column() const { return b_.size() > 1; }
  [[nodiscard]] float at(Index row, Index col) const;

 private:
  struct RowScale {
    float scale = 1;
    std::optional<float> amax{};  // if Transformer Engine's formula can take it
  };
  /// One for all rows, or one for each.
  static std::vector<RowScale> row_scales(const Operand& operand);

  std::vector<RowScale> a_;
  std::vector<RowScale> b_;
  float range_reciprocal_;
  bool applies_;
};

}  // namespace fp4lab::detail
