#include "io/gguf_split.hpp"

#include <fmt/format.h>

#include <charconv>

#include "io/context.hpp"
#include "io/gguf.hpp"
#include "io/mapped_file.hpp"

namespace fp4lab::io {
namespace {

constexpr const char* kShardKey = "split.no";  // from 0
constexpr const char* kShardCountKey = "split.count";
constexpr const char* kTensorCountKey = "split.tensors.count";

/// 0 if there is none.
std::uint32_t split_number(const std::map<std::string, std::string>& metadata, const char* key) {
  std::uint32_t number = 0;
  if (const auto found = metadata.find(key); found != metadata.end()) {
    std::from_chars(found->second.data(), found->second.data() + found->second.size(), number);
  }
  return number;
}

std::string shard_suffix(std::int64_t shard, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", shard + 1, count);
}

Listing list_gguf_shard(const std::filesystem::path& path) {
  if (std::error_code error; !std::filesystem::exists(path, error) && !error) {
    throw InputError(fmt::format("the shard '{}' is missing", path.filename().string()));
  }
  return with_context(path.string(), [&path] {
    const MappedFile file(path);
    if (!is_gguf(file.text())) throw InputError("this shard is not a GGUF file");
    return list_gguf({path, file.text()});
  });
}

}  // namespace

bool is_split_gguf(const std::map<std::string, std::string>& metadata) {
  return split_number(metadata, kShardCountKey) > 1;
}

Listing list_gguf_model(const FileContent& file) {
  Listing given = list_gguf(file);
  if (!is_split_gguf(given.metadata)) return given;
  const std::uint32_t count = split_number(given.metadata, kShardCountKey);
  const std::string suffix = shard_suffix(split_number(given.metadata, kShardKey), count);
  std::string stem = file.path.string();
  if (!stem.ends_with(suffix)) {
    throw InputError(fmt::format(
        "it is one of {} shards, and the others are found only if its name ends in '{}'", count,
        suffix));
  }
  stem.resize(stem.size() - suffix.size());
  Listing whole;
  for (std::uint32_t shard = 0; shard < count; ++shard) {
    const std::string path = stem + shard_suffix(shard, count);
    Listing part = list_gguf_shard(path);
    if (split_number(part.metadata, kShardKey) != shard ||
        split_number(part.metadata, kShardCountKey) != count) {
      throw InputError(path + ": its metadata is that of another shard");
    }
    append(whole, std::move(part));
    require_tensor_count(whole.entries.size());
  }
  const std::uint32_t stated = split_number(whole.metadata, kTensorCountKey);
  if (stated == 0 || stated == whole.entries.size()) return whole;
  throw InputError(fmt::format("its shards hold {} tensors, but the first says that there are {}",
                               whole.entries.size(), stated));
}

bool is_later_gguf_shard(const std::filesystem::path& path) {
  if (path.extension() != ".gguf" || path.filename().string().find("-of-") == std::string::npos)
    return false;
  try {
    const Listing shard = list_gguf_shard(path);
    return is_split_gguf(shard.metadata) && split_number(shard.metadata, kShardKey) > 0;
  } catch (const InputError&) {
    return false;  // it is reported when it is read
  }
}

}  // namespace fp4lab::io
