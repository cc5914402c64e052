#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "fp4lab/scheme.hpp"
#include "fp4lab/tensor.hpp"

namespace fp4lab {

/// An input that exposes faults of quantizing kernels. `quantize` gives its expected output.
struct TestVector {
  std::string name{};
  std::string purpose{};
  DType dtype = DType::bf16;
  Shape shape{};
  std::vector<std::byte> bytes{};  ///< Row-major.

  [[nodiscard]] TensorView view() const& { return {bytes, dtype, shape}; }
  void view() const&& = delete;
};

/// Inputs aimed at the scheme's blocks and formats, the same on every machine: `distinct`, `ties`,
/// `zeros`, `all_zero`, `tiny`, `saturation`, `off_grid`, `tail`, `dialects` and `non_finite`.
/// Throws InputError for F64.
[[nodiscard]] std::vector<TestVector> test_vectors(const Scheme& scheme, DType dtype = DType::bf16,
                                                   std::uint64_t seed = 0);

}  // namespace fp4lab
