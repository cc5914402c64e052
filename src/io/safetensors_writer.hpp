#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "fp4lab/files.hpp"
#include "io/output_file.hpp"

namespace fp4lab::io {

/// Everything that a safetensors header says.
struct FilePlan {
  std::vector<Entry> entries{};
  std::map<std::string, std::string> metadata{};
};

struct TensorOutput {
  std::filesystem::path path;
  std::string history;  // what `history_at` is to give
  bool force = false;
};

/// Writes the header first and then the entries in any order, so that only one need be in memory.
class SafetensorsWriter {
 public:
  /// Bytes of an entry, which any number of threads may write at once.
  struct Parts {
    std::int64_t start = 0;  // in the file
    /// Takes a part's offset from `start`.
    std::function<void(std::int64_t, std::span<const std::byte>)> write;
  };

  /// Throws OutputError as OutputFile does, and if two entries share a name.
  SafetensorsWriter(const TensorOutput& output, const FilePlan& plan);

  /// `bytes` must have the planned size.
  void write(const std::string& name, std::span<const std::byte> bytes);
  /// The next bytes of an entry that is too large to hold whole.
  void append(const std::string& name, std::span<const std::byte> bytes);
  /// The same for the next `bytes`, in parts. The caller must write each byte before `commit`.
  [[nodiscard]] Parts append_in_parts(const std::string& name, std::int64_t bytes);
  /// Writes an entry of another file unchanged, in row-major order.
  void copy(const Checkpoint& source, const std::string& name);
  /// Every planned entry must have been written.
  void commit();

 private:
  struct Range {
    std::int64_t start = 0;
    std::int64_t bytes = 0;
  };

  void place(const std::vector<Entry>& entries);
  [[nodiscard]] std::string header(const FilePlan& plan, const std::string& history) const;
  [[noreturn]] void fail(const std::string& cause) const;

  std::filesystem::path path_;
  OutputFile file_;
  std::unordered_map<std::string, Range> unwritten_;
  std::int64_t data_start_ = 0;
  std::atomic<std::int64_t> owed_bytes_ = 0;  // by the callers of `append_in_parts`
};

}  // namespace fp4lab::io
