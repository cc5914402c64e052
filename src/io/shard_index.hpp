// A sharded model's index: JSON whose "weight_map" gives each tensor's file.
#pragma once

#include <string_view>

#include "io/listing.hpp"

namespace fp4lab::io {

bool is_shard_index(std::string_view bytes);
Listing list_shards(const FileContent& file);

}  // namespace fp4lab::io
