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

/// Nothing without --groups. Lists may be entries of `checkpoint`, if that is not null.
/// Throws InputError.
std::optional<Groups> read_groups(const Arguments& arguments, const Checkpoint* checkpoint);

/// A bare list with as many offsets as there are experts holds the starts of the groups of a
/// tensor of this shape. Throws InputError if it may as well hold their ends.
Groups fit_groups(Groups groups, const Arguments& arguments, const Shape& shape,
                  std::optional<std::int64_t> experts);

/// A note, if the groups leave out rows of a tensor of this shape. They must fit it.
std::optional<std::string> rows_left_out(const Groups& groups, const Shape& shape,
                                         const std::string& name);

}  // namespace fp4lab::cli
