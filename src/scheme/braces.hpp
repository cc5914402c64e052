#pragma once

#include <span>
#include <string>
#include <vector>

namespace fp4lab::detail {

/// Every text that the pieces stand for, in lower case and without spaces. As in the shell, the
/// last braces vary fastest and may nest. Throws SchemeError for unmatched braces, and with the
/// count for over 10,000 texts.
std::vector<std::string> expand_braces(std::span<const std::string> pieces);

}  // namespace fp4lab::detail
