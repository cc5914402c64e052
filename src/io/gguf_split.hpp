// A GGUF model in several files, NAME-00001-of-00003.gguf and so on, as llama.cpp splits it.
#pragma once

#include <filesystem>

#include "io/listing.hpp"

namespace fp4lab::io {

/// The whole model, given its only file or any of its shards. Throws InputError if one is missing.
Listing list_gguf_model(const FileContent& file);

/// Whether the file is a shard that the first one stands for.
bool is_later_gguf_shard(const std::filesystem::path& path);

/// Whether the metadata is that of a model in several files.
bool is_split_gguf(const std::map<std::string, std::string>& metadata);

}  // namespace fp4lab::io
