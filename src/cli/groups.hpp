// The meaning of --groups and --valid-rows.
#pragma once

#include <optional>

#include "cli/command.hpp"
#include "fp4lab/files.hpp"

namespace fp4lab::cli {

/// The numbers, entry or file in a value of --groups or --valid-rows.
std::string list_name(const std::string& value);

/// Throws InputError for --valid-rows without --groups.
void check_group_flags(const Arguments& arguments);

/// Nothing without --groups. Lists may be entries of `checkpoint`. Throws InputError.
std::optional<Groups> read_groups(const Arguments& arguments, const Checkpoint& checkpoint);

}  // namespace fp4lab::cli
