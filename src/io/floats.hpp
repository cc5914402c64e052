#pragma once

#include <string>
#include <vector>

#include "fp4lab/files.hpp"

namespace fp4lab::io {

/// The values of a small entry of floats, in row-major order. Throws InputError for any other type.
std::vector<float> read_floats(const Checkpoint& checkpoint, const std::string& name);

}  // namespace fp4lab::io
