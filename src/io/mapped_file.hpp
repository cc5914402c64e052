#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "fp4lab/buffer.hpp"

namespace fp4lab::io {

/// A read-only mapping. It holds no descriptor, and its pages are given back when it ends.
/// The constructors throw InputError with the cause alone; callers add the path.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const std::filesystem::path& path, std::int64_t offset, std::int64_t size);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// How many mappings there are in this process.
  static std::int64_t count();

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }

 private:
  std::shared_ptr<void> region_;  // of a type whose header is slow to compile
  std::span<const std::byte> bytes_;
};

/// A copy of a part of a file, which for a few pages is quicker. Throws as MappedFile does.
Buffer<std::byte> read_part(const std::string& path, std::int64_t offset, std::int64_t size);

}  // namespace fp4lab::io
