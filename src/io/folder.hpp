// Which files of a folder and its subfolders to read.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/listing.hpp"

namespace fp4lab::io {

struct PassedOver {
  std::filesystem::path path;
  std::string_view reason;
};

struct FolderScan {
  /// Files of tensors and indexes of shards, folder by folder, each sorted by name.
  std::vector<std::filesystem::path> inputs{};
  /// What else may hold tensors, an index's shards included.
  std::vector<PassedOver> others{};
  /// Folders that cannot be listed, and numbered shards that are missing.
  std::vector<std::string> errors{};
};

/// Hidden files and folders are left out. Throws InputError if there is nothing to read.
FolderScan scan_folder(const std::filesystem::path& folder, const ReadSettings& options = {});

/// Every input as one listing. Where they lie in several folders, names begin with the way there,
/// as in "step1/x". Throws InputError if any cannot be read.
Listing list_folder(const std::filesystem::path& folder, const ReadSettings& options);

}  // namespace fp4lab::io
