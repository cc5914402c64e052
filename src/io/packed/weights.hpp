// The FP4 weights of other libraries' checkpoints, found from the names, types and shapes alone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fp4lab/files.hpp"
#include "fp4lab/verdict.hpp"
#include "numeric/format.hpp"

namespace fp4lab::io {

enum class PackedLayout : std::uint8_t { modelopt, compressed_tensors, gpt_oss, gguf, fp4lab };
enum class PackedFormat : std::uint8_t { nvfp4, mxfp4 };

std::string_view name_of(PackedLayout layout);
std::string_view name_of(PackedFormat format);
constexpr std::int64_t block_size(PackedFormat format) {
  return format == PackedFormat::nvfp4 ? 16 : 32;
}

constexpr const numeric::Format& scale_format(PackedFormat format) {
  return format == PackedFormat::nvfp4 ? numeric::kE4M3 : numeric::kE8M0;
}

/// An entry of tensor scales: one, or one for each of a stack of experts.
struct LevelEntry {
  std::string name{};  // empty if there is none
  bool divides = false;
};

struct PackedWeight {
  std::string name{};  // as the unquantized model has it
  PackedLayout layout = PackedLayout::modelopt;
  PackedFormat format = PackedFormat::nvfp4;
  Shape shape{};  // of the values
  /// Entries' names; empty for one that is missing. GGUF keeps the scales among the codes.
  std::string codes{};
  std::string scales{};
  LevelEntry level{};
  LevelEntry input_level{};  // for the activations; decoding does not use it
  /// Why it cannot be decoded.
  std::optional<Finding> misfit{};

  /// The entries that decoding reads.
  [[nodiscard]] std::vector<std::string> parts() const;
  /// The name without `.weight`.
  [[nodiscard]] std::string module() const;
};

/// In the order of the entries.
std::vector<PackedWeight> find_packed_weights(const Checkpoint& checkpoint);

/// Throws InputError, naming the file, for a weight with a misfit.
void require_fit(const Checkpoint& checkpoint, const PackedWeight& weight);

}  // namespace fp4lab::io
