#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fp4lab/files.hpp"

namespace fp4lab::io {

/// The values of an entry that is a list of integers. Throws InputError for any other.
std::vector<std::int64_t> read_integers(const Checkpoint& checkpoint, const std::string& name);

}  // namespace fp4lab::io
