// The memory of a checkpoint's entries, however many of them a caller holds at once.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "io/mapped_file.hpp"
#include "io/placement.hpp"

namespace fp4lab::io {

struct HeldBytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

class EntryMemory {
 public:
  /// The bytes of `placement` as they lie in `file`, verified if they have a checksum.
  /// Throws InputError with the cause alone.
  HeldBytes hold(const std::string& file, const Placement& placement) const;

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::weak_ptr<const MappedFile>> whole_files_;
};

}  // namespace fp4lab::io
