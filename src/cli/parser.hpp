#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"

namespace fp4lab::cli {

/// Reads the words after the command's name. Throws InputError for bad usage.
Arguments parse_arguments(const Command& command, const std::vector<std::string>& words);

}  // namespace fp4lab::cli
