// Reading and writing the value of each key. A reader throws SchemeError with the cause.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "scheme/spec.hpp"
#include "scheme/words.hpp"

namespace fp4lab::detail {

/// What `element` and `scale` take, from the catalog, for help and for messages.
std::string element_choices();
std::string scale_choices();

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
