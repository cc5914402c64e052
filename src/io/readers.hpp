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
#include "io/placement.hpp"

namespace fp4lab::io {

static_assert(std::endian::native == std::endian::little, "files are mapped as they are");

struct PlacedEntry {
  Entry entry;
  Placement placement;
};

/// What a reader finds in a file.
struct Listing {
  std::vector<PlacedEntry> entries{};
  std::map<std::string, std::string> metadata{};
  std::vector<std::string> notes{};  // `list_file` puts the path in front
};

struct FileContent {
  std::filesystem::path path;
  std::string_view bytes;
};

/// Moves `part` to the end of `whole`.
void append(Listing& whole, Listing part);

/// For a tensor that its file does not name: the file's name without its extension.
std::string name_of(const FileContent& file);

/// Lists a file of any format. Throws InputError with the cause.
Listing list_content(const FileContent& file, const ReadOptions& options = {});
/// The same, with the path in front of errors and notes.
Listing list_file(const std::filesystem::path& path, const ReadOptions& options = {});

/// Throws InputError beyond the limit.
void require_tensor_count(std::size_t count);

enum class Recognition : std::uint8_t {
  readable,
  doubtful,  // named like raw bytes or a table, and not readable as it stands
  other,
};

/// Whether a file that nobody named holds tensors, as far as its first bytes show.
Recognition recognise(const std::filesystem::path& path, const ReadOptions& options = {});

/// Whether a file that may be a kernel's bytes, of no stated size, is in no format of tensors.
bool is_raw(const FileContent& file);

/// The unsigned little-endian number in up to eight bytes.
std::uint64_t little_endian(std::string_view bytes);

}  // namespace fp4lab::io
