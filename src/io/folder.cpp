#include "io/folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "fp4lab/error.hpp"
#include "io/readers.hpp"

namespace fp4lab::io {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> visible_files(const fs::path& folder) {
  std::vector<fs::path> files;
  try {
    for (const fs::directory_entry& item : fs::directory_iterator(folder)) {
      std::error_code ignored;
      if (item.path().filename().string().starts_with('.') || item.is_directory(ignored)) continue;
      files.push_back(item.path());
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError(
        fmt::format("{}: cannot list the folder: {}", folder.string(), error.code().message()));
  }
  std::sort(files.begin(), files.end());
  return files;
}

/// Without an index, only names such as model-00001-of-00003 show that a shard is missing.
/// Each numbered file vouches for its neighbours.
void check_neighbour_shards(const fs::path& file) {
  constexpr std::size_t kDigits = 5;
  constexpr std::string_view kOf = "-of-";
  std::string name = file.filename().string();
  const std::size_t at = name.rfind(kOf);
  if (at == std::string::npos || at < kDigits || name.size() < at + kOf.size() + kDigits) return;
  const auto number_at = [&name](std::size_t start) {
    int number = 0;
    const char* end = name.data() + start + kDigits;
    return std::from_chars(name.data() + start, end, number).ptr == end ? number : -1;
  };
  const int number = number_at(at - kDigits);
  const int count = number_at(at + kOf.size());
  const auto shard = [&](int wanted) {
    return name.replace(at - kDigits, kDigits, fmt::format("{:05}", wanted));
  };
  std::error_code ignored;
  if (number < 0 || count < 1) return;
  // Some models count their shards from 0, and then the last may be one short of the count.
  const int last = fs::exists(file.parent_path() / shard(0), ignored) ? count - 1 : count;
  for (const int neighbour : {number - 1, number + 1}) {
    if (neighbour < 1 || neighbour > last) continue;
    if (!fs::exists(file.parent_path() / shard(neighbour), ignored)) {
      throw InputError(
          fmt::format("{}: the shard '{}' is missing", file.parent_path().string(), name));
    }
  }
}

}  // namespace

FolderScan scan_folder(const fs::path& folder) {
  std::vector<fs::path> indexes;
  FolderScan scan;
  for (const fs::path& file : visible_files(folder)) {
    if (file.string().ends_with(".safetensors.index.json")) {
      indexes.push_back(file);
    } else if (const Recognition kind = recognise(file); kind != Recognition::other) {
      (kind == Recognition::readable ? scan.inputs : scan.others).push_back(file);
    }
  }
  if (!indexes.empty()) {
    scan.others.insert(scan.others.end(), scan.inputs.begin(), scan.inputs.end());
    scan.inputs = std::move(indexes);
    return scan;
  }
  // Reading the files that are known but not supported gives the message that explains them.
  if (scan.inputs.empty()) std::swap(scan.inputs, scan.others);
  if (scan.inputs.empty()) {
    throw InputError(fmt::format(
        "{}: the folder holds no safetensors or .npy files (subfolders are not searched)",
        folder.string()));
  }
  for (const fs::path& file : scan.inputs) check_neighbour_shards(file);
  return scan;
}

}  // namespace fp4lab::io
