// Numbers as tables show them. NaN, which stands for "not defined", is a dash.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "numeric/format.hpp"

namespace fp4lab::text {

std::string fixed(double number);       // 20.43
std::string with_sign(double number);   // +1.20
std::string scientific(double number);  // 9.04e-3
std::string percent(double share);      // 6.75%, and <0.01% for what is not quite zero

std::string with_commas(std::int64_t number);                     // 1,024
std::string counted(std::int64_t number, std::string_view noun);  // 1 tensor, 1,024 tensors
std::string byte_size(std::int64_t bytes);                        // 548.1 MB

/// The shortest text that reads back as this FP32 value; here NaN is "nan".
std::string exact(float number);

/// A code's bits with its fields apart, as "1 10 1".
std::string bit_fields(const numeric::Format& format, std::uint32_t code);

}  // namespace fp4lab::text
