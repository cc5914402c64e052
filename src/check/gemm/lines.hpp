// Offsets and gains that hold along the rows or the columns of a product.
#pragma once

#include <optional>
#include <span>

#include "check/diagnosis.hpp"
#include "check/gemm/mending.hpp"

namespace fp4lab::checking {

/// One output against the exact one, as shares of its running sums. All zero if it cannot tell.
struct Deviation {
  float error = 0;
  float rounding = 0;  // what the epilogue can add to the error
  float unit = 0;      // an offset of 1
  float product = 0;
  float sum = 0;  // as it is, before alpha
};

/// `strip` holds whole rows of `cols` outputs, from row `top` on.
std::optional<Diagnosis> find_line_errors(std::span<const Deviation> strip, Index top, Index cols,
                                          const Resemblance& resemblance);

}  // namespace fp4lab::checking
