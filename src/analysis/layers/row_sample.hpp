// A sample of a layer's rows. Runs of 16 stay together, since Wgrad's blocks lie along them.
#pragma once

#include <cstddef>
#include <vector>

#include "fp4lab/recipe.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail {

inline constexpr Index kRowRun = 16;

/// Enough whole runs for `wanted` rows, in ascending order, each as likely as any other.
/// Empty if that would be no fewer than all the rows.
std::vector<Index> sample_runs(Index rows, Index wanted, const Draw& draw);

/// A copy in the tensor's own type, on which the Hadamard transform's rounding depends.
class RowSample {
 public:
  RowSample(const TensorView& tensor, const std::vector<Index>& runs);
  [[nodiscard]] TensorView view() const { return {bytes_, dtype_, shape_}; }

 private:
  DType dtype_;
  Shape shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace fp4lab::detail
