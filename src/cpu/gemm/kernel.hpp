// What multiplies a tile: the vector kernels, the plain model and the exact one.
#pragma once

#include <memory>

#include "cpu/gemm/problem.hpp"
#include "cpu/gemm/simd/kernels.hpp"

namespace fp4lab::detail {

/// A vector kernel together with the packing of its operands. Each thread has its own.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  /// The most values of K to load at a time.
  [[nodiscard]] virtual Index best_depth() const = 0;
  /// Its blocks of sums are padded to multiples of this.
  [[nodiscard]] virtual Extent multiple() const { return {simd::kRowMultiple, simd::kColMultiple}; }
  /// `ks` is a whole number of steps. Rows that pad `rows` for the kernel count as zeros.
  virtual void load_a(Range rows, Range ks) = 0;
  virtual void load_b(Range rows, Range ks) = 0;
  virtual void advance(const simd::SumBlock& block) = 0;
};

std::unique_ptr<Kernel> make_fp32_kernel(const Problem& problem);
/// These two give null for an instruction that their proofs do not cover.
std::unique_ptr<Kernel> make_group_kernel(const Problem& problem);
std::unique_ptr<Kernel> make_product_kernel(const Problem& problem);

/// Whether the FP4 and FP8 kernels use AVX-512's dot products. Tests clear it to reach the other
/// form.
bool& uses_vnni();
/// In how many steps of an output this thread's FP8 kernel has had to find the true E.
Index& narrow_steps_in_full();

// The plain model: one output, one step at a time, as docs/reference/gemm.md describes it. The
// vector kernels must equal it, and hand it every output for which they cannot prove that they do.

/// The format in which a tensor core reads an operand's elements.
numeric::Format element_format(const Instruction& instruction, const OperandReader& operand);

/// Output (row, col) after the steps of `ks`, starting from `sum`. `ks` starts at a step.
float plain_steps(const Problem& problem, Index row, Index col, Range ks, float sum);

/// The largest tile that suits `multiply_exactly`.
inline constexpr Extent kExactTile = {96, 96};

/// Writes the tile's place in the row-major `result`.
void multiply_exactly(const Problem& problem, Rect tile, ProductMemory result);

}  // namespace fp4lab::detail
