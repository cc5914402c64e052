// The norm of a large product in half the time of double precision, and how far to trust it.
#pragma once

#include <span>

#include "cpu/gemm/reference_product.hpp"

namespace fp4lab::detail {

/// With fewer outputs, the check takes much of the time that FP32 saves.
inline constexpr Index kLeastOutputsForFp32 = 1 << 18;

struct Fp32Norm {
  double squares = 0;
  /// How far `squares` may be from its true value: what a sample of outputs shows in FP64, and
  /// three standard errors more. Infinite unless a bound also proves the norm to within 2^-7.
  double doubt = 0;

  /// Whether it will do as a share of the squared error `whole`.
  [[nodiscard]] bool is_close_enough(double whole) const;
};

/// Of a * transpose(b), with the same bits however it runs. `outputs` is working memory of that
/// size.
Fp32Norm fp32_norm(ReferenceOperand a, ReferenceOperand b, std::span<double> outputs,
                   const Options& options);

}  // namespace fp4lab::detail
