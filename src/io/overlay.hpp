#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "fp4lab/buffer.hpp"
#include "fp4lab/files.hpp"

namespace fp4lab::io {

/// A checkpoint made from another, with entries left out and F32 entries that are computed.
struct Overlay {
  Checkpoint base;
  std::vector<Entry> entries{};
  /// Null for an entry that is the base's.
  std::function<std::shared_ptr<const Buffer<float>>(const Entry&)> compute{};

  [[nodiscard]] Checkpoint checkpoint() && { return Checkpoint(std::move(*this)); }
};

}  // namespace fp4lab::io
