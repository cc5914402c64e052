#pragma once

#include <string_view>

#include "io/readers.hpp"

namespace fp4lab::fuzz {

/// The input as a file in a folder that cannot exist, so that an index finds no shards.
io::FileContent as_file(std::string_view input);

/// Decodes the entries as Checkpoint::read does, and checks that each has what it promises.
void read_entries(const io::Listing& listing, std::string_view file);

}  // namespace fp4lab::fuzz
