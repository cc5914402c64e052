// Seeded products that aim at the edges of the fused add.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "fp4lab/gemm.hpp"

namespace fp4lab::test {

/// Drawn code by code, without tensor scales. `elements` and `scales` have one entry a value.
struct HostileOperand {
  QuantizedTensor tensor;
  std::vector<double> elements{};
  std::vector<double> scales{};
};

struct HostileProduct {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  HostileOperand a;
  HostileOperand b;
  std::vector<float> c{};

  [[nodiscard]] Epilogue epilogue() const { return {TensorView(c, {m, n})}; }
};

/// Each draw mixes some of: terms that cancel, scales far apart, zero groups, subnormals, sums
/// near overflow and underflow, NaN and infinity. The schemes have blocks of one row.
HostileProduct draw_hostile(std::mt19937_64& random, const std::string& a_scheme,
                            const std::string& b_scheme, std::int64_t most_rows,
                            std::int64_t most_depth);

}  // namespace fp4lab::test
