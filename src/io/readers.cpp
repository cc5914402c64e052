#include "io/readers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <iterator>

#include "io/context.hpp"
#include "io/mapped_file.hpp"
#include "io/npy.hpp"
#include "io/safetensors.hpp"
#include "io/shard_index.hpp"

namespace fp4lab::io {
namespace {

using namespace std::string_view_literals;

struct FileFormat {
  std::string_view name;
  bool (*matches)(std::string_view bytes);
  Listing (*list)(const FileContent& file);  // null for a format that is known but not read
  std::string_view advice{};
};

bool is_zip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

bool is_npz(std::string_view bytes) {
  constexpr std::size_t kNameLengthAt = 26;
  constexpr std::size_t kNameAt = 30;
  if (!is_zip(bytes) || bytes.size() < kNameAt) return false;
  return bytes.substr(kNameAt, little_endian(bytes.substr(kNameLengthAt, 2))).ends_with(".npy");
}

bool is_pickle(std::string_view bytes) {
  return bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

bool is_gguf(std::string_view bytes) {
  return bytes.starts_with("GGUF");
}

constexpr std::string_view kTorchAdvice =
    "write its tensors (of a module, its state_dict()) with safetensors.torch.save_file";

// The first match wins. Safetensors has no magic number, and its header length can look like a
// pickle's, so it comes before that.
constexpr std::array kFormats = {
    FileFormat{"a .npy file", is_npy, list_npy},
    FileFormat{"a GGUF file", is_gguf, nullptr, "use the model's safetensors files"},
    FileFormat{"a .npz archive", is_npz, nullptr, "unzip it and give the folder of .npy files"},
    FileFormat{"a zip archive, as torch.save writes", is_zip, nullptr, kTorchAdvice},
    FileFormat{"a safetensors file", is_safetensors, list_safetensors},
    FileFormat{"an index of shards", is_shard_index, list_shards},
    FileFormat{"a Python pickle, as older PyTorch files are", is_pickle, nullptr, kTorchAdvice},
};

const FileFormat* find_format(std::string_view bytes) {
  const auto* found = std::find_if(kFormats.begin(), kFormats.end(),
                                   [bytes](const auto& format) { return format.matches(bytes); });
  return found == kFormats.end() ? nullptr : found;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

/// What a file of no known format most likely is.
std::string_view diagnose(std::string_view bytes) {
  if (bytes.empty()) return "the file is empty";
  const std::string start = lower_case(bytes.substr(0, 512));
  if (start.starts_with("version https://git-lfs")) {
    return "this is a Git LFS pointer, not the data; fetch that with 'git lfs pull'";
  }
  if (start.find("<html") != std::string::npos || start.find("<!doctype") != std::string::npos) {
    return "this is a web page (HTML), probably from a failed download";
  }
  if (bytes.size() <= 8) return "the file is cut short: it is too small to hold a header";
  if (start.starts_with("\x1f\x8b"sv)) return "this is compressed with gzip; unpack it first";
  return "not a safetensors or .npy file, nor an index of shards";
}

bool has_tensor_extension(const std::filesystem::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.ends_with(".safetensors") || name.ends_with(".npy");
}

}  // namespace

void append(Listing& whole, Listing part) {
  std::move(part.entries.begin(), part.entries.end(), std::back_inserter(whole.entries));
  whole.metadata.merge(part.metadata);
}

Listing list_file(const std::filesystem::path& path) {
  return with_context(path.string(), [&path] {
    const MappedFile file(path);
    const FileFormat* format = find_format(file.text());
    if (format == nullptr) throw InputError(std::string(diagnose(file.text())));
    if (format->list == nullptr) {
      throw InputError(
          fmt::format("this is {}, which fp4lab does not read; {}", format->name, format->advice));
    }
    return format->list({path, file.text()});
  });
}

Recognition recognise(const std::filesystem::path& path) {
  // These must be read even if their content is wrong, so that the damage is reported.
  if (has_tensor_extension(path)) return Recognition::readable;
  try {
    const MappedFile file(path);
    const FileFormat* format = find_format(file.text());
    if (format == nullptr || format->list == list_shards) return Recognition::other;
    return format->list != nullptr ? Recognition::readable : Recognition::unsupported;
  } catch (const InputError&) {
    return Recognition::other;
  }
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  std::memcpy(&number, bytes.data(), std::min(bytes.size(), sizeof number));
  return number;
}

}  // namespace fp4lab::io
