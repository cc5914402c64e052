// What a reader of any format is given, and what it gives back.
#pragma once

#include <bit>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "fp4lab/error.hpp"
#include "fp4lab/files.hpp"
#include "io/placement.hpp"

namespace fp4lab::io {

static_assert(std::endian::native == std::endian::little, "files are mapped as they are");

struct FileContent {
  std::filesystem::path path;
  std::string_view bytes;
};

/// For a tensor that its file does not name: the file's name without its extension.
std::string name_of(const FileContent& file);

struct PlacedEntry {
  Entry entry;
  Placement placement;
};

struct Listing {
  std::vector<PlacedEntry> entries{};
  std::map<std::string, std::string> metadata{};
  std::vector<std::string> notes{};  // `list_file` puts the path in front
};

/// Moves `part` to the end of `whole`.
void append(Listing& whole, Listing part);

/// An array that is sound but does not hold real numbers. Among others, it is skipped.
class UnusableArray : public InputError {
 public:
  using InputError::InputError;
};

/// Runs `add`, which lists the tensor `name`. An UnusableArray from it becomes a note, and any
/// other InputError gets the tensor's name.
void add_or_skip(Listing& listing, const std::string& name, const std::function<void()>& add);

/// Throws InputError beyond the limit.
void require_tensor_count(std::size_t count);

}  // namespace fp4lab::io
