// Comparisons of bits, whose failure says where and what.
#pragma once

#include <span>
#include <string>

#include "fp4lab/quantized.hpp"

namespace fp4lab::test {

/// "" if every bit is the same, and otherwise the first difference.
std::string difference(std::span<const float> found, std::span<const float> expected);
std::string difference(const QuantizedTensor& found, const QuantizedTensor& expected);

}  // namespace fp4lab::test
