#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "io/authorship.hpp"

namespace fp4lab::io {

/// A file that is written under a temporary name, and takes its own only on `commit`.
/// A device or a pipe is written directly. Every failure throws OutputError.
class OutputFile {
 public:
  /// Without `force`, it replaces only our own file of the same `content`. That is checked here,
  /// and again by `commit`, since a file may appear during the work.
  OutputFile(const std::filesystem::path& path, Content content, bool force);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view text);
  void write_at(std::int64_t offset, std::span<const std::byte> bytes);
  void commit();

 private:
  void create_temporary();
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path target_;  // `path_` with links followed
  Content content_;
  bool force_;
  std::string temporary_;
  int descriptor_ = -1;
};

/// Deletes the temporary files of this process. It may be called from a signal handler.
void remove_unfinished_outputs() noexcept;

}  // namespace fp4lab::io
