// Which files of a folder to read.
#pragma once

#include <filesystem>
#include <vector>

namespace fp4lab::io {

struct FolderScan {
  /// The indexes of shards if there are any, and otherwise the tensor files; sorted by name.
  std::vector<std::filesystem::path> inputs;
  /// Every other file that seems to hold tensors: the shards, and formats that are not read.
  std::vector<std::filesystem::path> others;
};

/// Hidden files and subfolders are passed over. Throws InputError if there is nothing to read, or
/// if a numbered shard is missing.
FolderScan scan_folder(const std::filesystem::path& folder);

}  // namespace fp4lab::io
