#include "io/fixtures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <stdexcept>

#include "fp4lab/files.hpp"

namespace fp4lab::test {

namespace fs = std::filesystem;

Folder::Folder() {
  std::string pattern = fs::temp_directory_path() / "fp4lab-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Folder::write(std::string_view name, std::string_view bytes) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string Folder::read(std::string_view name) const {
  return file_bytes(path_ / name);
}

std::vector<std::string> Folder::names() const {
  std::vector<std::string> found;
  for (const auto& item : fs::directory_iterator(path_)) found.push_back(item.path().filename());
  std::sort(found.begin(), found.end());
  return found;
}

std::string floats(const std::vector<float>& values) {
  return bytes_of(values);
}

std::string safetensors_with_header(std::string_view header, std::string_view data) {
  return bytes_of<std::uint64_t>({header.size()}).append(header).append(data);
}

std::string safetensors(const std::vector<RawEntry>& entries, std::string_view metadata) {
  std::string header = fmt::format(R"({{"__metadata__":{{{}}})", metadata);
  std::string data;
  for (const RawEntry& entry : entries) {
    header +=
        fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", entry.name,
                    entry.type, entry.shape, data.size(), data.size() + entry.data.size());
    data += entry.data;
  }
  return safetensors_with_header(header + "}", data);
}

std::string npy_with_header(std::string_view header, std::string_view data, int version) {
  const std::string length =
      bytes_of<std::uint64_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return (std::string("\x93NUMPY") + static_cast<char>(version) + '\0' + length)
      .append(header)
      .append(data);
}

std::string npy(std::string_view descr, std::string_view shape, std::string_view data) {
  return npy_with_header(
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}\n", descr, shape),
      data);
}

fs::path saved_sample(std::string_view name) {
  return fs::path(FP4LAB_SAVED_SAMPLES) / name;
}

std::string file_bytes(const fs::path& path) {
  std::ifstream stream(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

std::string entry_bytes(const fs::path& path, std::string_view name) {
  const StoredTensor stored = Checkpoint(path).read(name);
  return bytes_of(std::vector<std::byte>(stored.bytes().begin(), stored.bytes().end()));
}

}  // namespace fp4lab::test
