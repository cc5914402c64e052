// A product whose operands are known only as floats, so that the kernel's codes may not be ours.
#pragma once

#include "fp4lab/check_gemm.hpp"

namespace fp4lab::checking {

struct FloatOperand {
  const QuantizedTensor& quantized;
  const TensorView* floats;  // null if the codes are the kernel's own
};

/// For an unexplained `result`: the verdict `convention`, if another library's quantization of the
/// floats accounts for `d`; otherwise `result` with a word on what is missing.
GemmCheckResult try_other_dialects(GemmCheckResult result, FloatOperand a, FloatOperand b,
                                   const TensorView& d, const GemmSettings& settings,
                                   const Epilogue& epilogue, const Options& options);

}  // namespace fp4lab::checking
