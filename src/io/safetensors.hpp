// Safetensors: eight bytes of length, a JSON header, and the entries' bytes without gaps.
#pragma once

#include <string_view>

#include "io/listing.hpp"

namespace fp4lab::io {

inline constexpr std::string_view kMetadataKey = "__metadata__";
inline constexpr std::size_t kLengthBytes = 8;

bool is_safetensors(std::string_view bytes);
/// A stricter test, which raw bytes do not pass by chance.
bool has_safetensors_header(std::string_view bytes);
Listing list_safetensors(const FileContent& file);

}  // namespace fp4lab::io
