// Reading and writing the value of each key. A reader throws SchemeError with the cause.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "scheme/spec.hpp"

namespace fp4lab::detail {

/// Lower case, without white space.
std::string normalized(std::string_view text);

/// The text, cut to a length that suits a message.
std::string shortened(std::string_view text);

/// The place of `text` among `choices`. `what` names the list in the message.
std::size_t choose(std::string_view what, std::string_view text,
                   std::span<const std::string_view> choices);

std::optional<std::uint64_t> to_unsigned(std::string_view text);

numeric::Format read_element(std::string_view text);
std::optional<numeric::Format> read_scale(std::string_view text);
BlockShape read_block(std::string_view text);
float read_positive(std::string_view key, std::string_view text);
Fraction read_prescale(std::string_view text);
std::uint64_t read_seed(std::string_view key, std::string_view text);
int read_rht(std::string_view text);
HadamardSigns read_signs(std::string_view text);
const numeric::Dialect* read_dialect(std::string_view text);

std::string write_block(BlockShape block);
std::string write_signs(HadamardSigns signs);

}  // namespace fp4lab::detail
