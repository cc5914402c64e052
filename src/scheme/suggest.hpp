// Help with misspelt names.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace fp4lab::detail {

/// "; did you mean 'NAME'?" for the choice nearest to `typed`, or "" if none is near.
std::string suggestion(std::string_view typed, std::span<const std::string_view> choices);

}  // namespace fp4lab::detail
