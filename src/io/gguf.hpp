// GGUF, llama.cpp's format: typed keys, tensor records, and aligned data.
#pragma once

#include "io/listing.hpp"

namespace fp4lab::io {

bool is_gguf(std::string_view bytes);

/// One file, even of a split model. Versions 2 and 3, in either byte order.
/// A long array's metadata is its size, and not its items.
Listing list_gguf(const FileContent& file);

}  // namespace fp4lab::io
