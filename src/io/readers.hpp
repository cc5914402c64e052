// The file formats. A new one is a pair of functions and a row of the table in readers.cpp.
#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "fp4lab/files.hpp"

namespace fp4lab::io {

static_assert(std::endian::native == std::endian::little, "files are mapped as they are");

/// Where an entry's values lie in its file.
struct Placement {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  Shape strides{};
  bool big_endian = false;
};

struct PlacedEntry {
  Entry entry;
  Placement placement;
};

/// What a reader finds in a file.
struct Listing {
  std::vector<PlacedEntry> entries{};
  std::map<std::string, std::string> metadata{};
};

struct FileContent {
  std::filesystem::path path;
  std::string_view bytes;
};

/// Moves `part` to the end of `whole`.
void append(Listing& whole, Listing part);

/// Lists a file of any format. Throws InputError, naming the file and the cause.
Listing list_file(const std::filesystem::path& path);

enum class Recognition : std::uint8_t { readable, unsupported, other };

/// Whether a file in a folder holds tensors, as far as its first bytes show.
Recognition recognise(const std::filesystem::path& path);

/// The unsigned little-endian number in up to eight bytes.
std::uint64_t little_endian(std::string_view bytes);

}  // namespace fp4lab::io
