#include "io/formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "io/context.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/mapped_file.hpp"
#include "io/readers.hpp"

namespace fp4lab::io {
namespace {

namespace fs = std::filesystem;

using TensorsByShard = std::map<std::string, std::vector<std::string>>;

TensorsByShard read_weight_map(std::string_view text) {
  TensorsByShard shards;
  parse_members(text, [&shards](const std::string& key, const Json& value) {
    const auto* members = value.as<JsonObject>();
    if (key != "weight_map" || members == nullptr) return;
    for (const auto& [tensor, shard] : *members) {
      const auto* name = shard.as<std::string>();
      if (name == nullptr) throw InputError(fmt::format("'{}' has no file name", tensor));
      shards[*name].push_back(tensor);
    }
  });
  if (shards.empty()) throw InputError("its 'weight_map' lists no tensors");
  return shards;
}

Listing list_shard(const fs::path& folder, const fs::path& name) {
  if (name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end()) {
    throw InputError(fmt::format("the shard '{}' lies outside the index's folder", name.string()));
  }
  const fs::path path = folder / name;
  std::error_code error;
  if (!fs::exists(path, error) && !error) {
    throw InputError(fmt::format("the shard '{}' is missing", name.string()));
  }
  return with_context(path.string(), [&path] {
    const MappedFile shard(path);
    // An index that named itself would otherwise be followed for ever.
    if (is_shard_index(shard.text())) throw InputError("this shard is itself an index");
    return list_content({path, shard.text()});
  });
}

}  // namespace

bool is_shard_index(std::string_view bytes) {
  if (bytes.size() > kMaxHeaderBytes) return false;
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  // A safetensors header's length may begin with these bytes too, but it always holds a zero.
  if (bytes.substr(0, 8).find('\0') != std::string_view::npos) return false;
  const std::size_t start = bytes.find_first_not_of(" \t\r\n");
  // `find` would stop at every quote of a tokenizer's megabytes.
  constexpr std::string_view kKey = "\"weight_map\"";
  return start != std::string_view::npos && bytes[start] == '{' &&
         ::memmem(bytes.data(), bytes.size(), kKey.data(), kKey.size()) != nullptr;
}

Listing list_shards(const FileContent& file) {
  const TensorsByShard shards =
      with_context("bad index", [&file] { return read_weight_map(file.bytes); });
  Listing listing;
  for (const auto& [name, tensors] : shards) {
    Listing shard = list_shard(file.path.parent_path(), name);
    std::unordered_set<std::string_view> held;
    for (const PlacedEntry& each : shard.entries) held.insert(each.entry.name);
    for (const std::string& tensor : tensors) {
      if (held.contains(tensor)) continue;
      throw InputError(fmt::format("tensor '{}' is missing from its shard '{}'", tensor, name));
    }
    append(listing, std::move(shard));
  }
  return listing;
}

}  // namespace fp4lab::io
