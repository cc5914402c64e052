// NumPy's .npy: a magic string, a Python dict as text, and one array.
#pragma once

#include <string_view>

#include "io/readers.hpp"

namespace fp4lab::io {

bool is_npy(std::string_view bytes);
/// The entry is named after the file, without its extension.
Listing list_npy(const FileContent& file);

}  // namespace fp4lab::io
