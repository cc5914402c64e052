// ggml's tensor types.
#pragma once

#include <cstdint>
#include <string_view>

#include "io/stored_type.hpp"

namespace fp4lab::io {

/// The type of a tensor whose number ggml has dropped, or that is a fork's or newer than the table.
/// Such an entry is listed as blocks of no bytes, and cannot be read.
inline constexpr std::string_view kUnknownType = "UNKNOWN";

const StoredType& ggml_type(std::uint32_t number);

/// Q4_K, MXFP4 and the other types that keep scales among their codes. Null for any other name.
const StoredType* find_block_type(std::string_view name);

}  // namespace fp4lab::io
