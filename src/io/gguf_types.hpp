// ggml's tensor types.
#pragma once

#include <cstdint>
#include <string_view>

#include "io/stored_type.hpp"

namespace fp4lab::io {

/// Throws InputError for a number that ggml has dropped, or that is newer than this table.
const StoredType& ggml_type(std::uint32_t number);

/// Q4_K, MXFP4 and the other types that keep scales among their codes. Null for any other name.
const StoredType* find_block_type(std::string_view name);

}  // namespace fp4lab::io
