#pragma once

namespace fp4lab::detail {

/// 10 log10(ratio), from IEEE's basic operations alone: the last bit of the C library's log10
/// depends on its version and on the processor.
double to_decibels(double ratio);

}  // namespace fp4lab::detail
