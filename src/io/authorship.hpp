// Telling, by their content, the files that fp4lab wrote. No other file may be replaced.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "fp4lab/error.hpp"

namespace fp4lab::io {

/// The first key of the metadata of every safetensors file that fp4lab writes.
inline constexpr const char* kHistoryKey = "fp4lab.written_by";

enum class Content : std::uint8_t {
  nothing,  // no file, an empty one, a device or a pipe
  our_report,
  our_tensors,
  foreign,
};

/// Links are followed, and what cannot be read is foreign.
Content content_at(const std::filesystem::path& path);

/// The steps that made a file of our tensors, as "record, quantize". Empty for any other path.
std::string history_at(const std::filesystem::path& path);

/// A file that only force may replace. Each front end adds how to ask for that.
class ProtectedFile : public OutputError {
 public:
  using OutputError::OutputError;
};

/// Throws ProtectedFile unless a file of `content` may take the place of what is at `path`.
void require_replaceable(const std::filesystem::path& path, Content content);

}  // namespace fp4lab::io
