#include "io/entry_memory.hpp"

#include <algorithm>

#include "fp4lab/error.hpp"
#include "io/checksum.hpp"

namespace fp4lab::io {
namespace {

// Linux gives a process 65,530 mappings. One for each entry keeps the resident memory at the
// entries in use. Past the first bound, entries share their file's; past the second, they are
// copied.
constexpr std::int64_t kMostMappedEntries = 8'000;
constexpr std::int64_t kMostMappedFiles = 32'000;

void verify(const std::string& file, SummedRange& range) {
  constexpr std::int64_t kBytesAtOnce = 1 << 24;  // a small view may lie in a large storage
  if (range.is_verified) return;
  std::uint32_t crc = 0;
  for (std::int64_t done = 0; done < range.bytes; done += kBytesAtOnce) {
    const MappedFile part(file, range.offset + done, std::min(kBytesAtOnce, range.bytes - done));
    crc = checksum(part.bytes(), crc);
  }
  if (crc != range.crc) throw InputError("its data is damaged: the checksum differs");
  range.is_verified = true;
}

}  // namespace

HeldBytes EntryMemory::hold(const std::string& file, const Placement& placement) const {
  if (placement.summed) verify(file, *placement.summed);
  if (MappedFile::count() < kMostMappedEntries) {
    const auto mapping =
        std::make_shared<const MappedFile>(file, placement.offset, placement.bytes);
    return {mapping, mapping->bytes()};
  }
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const MappedFile> whole = whole_files_[file].lock();
  if (!whole && MappedFile::count() >= kMostMappedFiles) {
    const MappedFile mapping(file, placement.offset, placement.bytes);
    const auto copy =
        std::make_shared<const Buffer<std::byte>>(mapping.bytes().begin(), mapping.bytes().end());
    return {copy, *copy};
  }
  if (!whole) whole_files_[file] = whole = std::make_shared<const MappedFile>(file);
  if (placement.bytes > std::ssize(whole->bytes()) - placement.offset) {
    throw InputError("the file has shrunk since it was opened");
  }
  return {whole, whole->bytes().subspan(placement.offset, placement.bytes)};
}

}  // namespace fp4lab::io
