// Files built byte by byte, without the writer under test.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace fp4lab::test {

/// A fresh folder, removed at the end.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path operator/(std::string_view name) const {
    return path_ / name;
  }
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;
  [[nodiscard]] std::string read(std::string_view name) const;
  /// Sorted, hidden ones included.
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  const auto* start = reinterpret_cast<const char*>(values.data());
  return {start, start + values.size() * sizeof(T)};
}

std::string floats(const std::vector<float>& values);

struct RawEntry {
  std::string name;  // as it stands in the JSON, so escapes work
  std::string type;
  std::string shape;  // "2,3"
  std::string data;
};

std::string safetensors_with_header(std::string_view header, std::string_view data);
/// `metadata` is the inside of its JSON object.
std::string safetensors(const std::vector<RawEntry>& entries, std::string_view metadata = "");

std::string npy_with_header(std::string_view header, std::string_view data, int version = 1);
std::string npy(std::string_view descr, std::string_view shape, std::string_view data);

/// A file of tests/io/samples, which real libraries wrote.
std::filesystem::path saved_sample(std::string_view name);
std::string file_bytes(const std::filesystem::path& path);

/// The bytes of one entry of a file.
std::string entry_bytes(const std::filesystem::path& path, std::string_view name);

}  // namespace fp4lab::test
