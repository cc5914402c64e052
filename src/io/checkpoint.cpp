#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "fp4lab/buffer.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/files.hpp"
#include "io/checksum.hpp"
#include "io/context.hpp"
#include "io/declared_type.hpp"
#include "io/folder.hpp"
#include "io/mapped_file.hpp"
#include "io/overlay.hpp"
#include "io/placement.hpp"
#include "io/quantized_format.hpp"
#include "io/readers.hpp"
#include "io/stored_type.hpp"
#include "scheme/words.hpp"

namespace fp4lab {
namespace io {
namespace {

// Linux gives a process 65,530 mappings. One for each entry keeps the resident memory at the
// entries in use. Past the first bound, entries share their file's; past the second, they are
// copied.
constexpr std::int64_t kMostMappedEntries = 8'000;
constexpr std::int64_t kMostMappedFiles = 32'000;
constexpr std::int64_t kMostCopiedBytes = 1 << 14;  // for so few, a mapping takes longer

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

struct HeldBytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

/// The memory of a checkpoint's entries, however many of them a caller holds at once.
class EntryMemory {
 public:
  /// The bytes of `placement` as they lie in `file`, verified if they have a checksum.
  /// Throws InputError with the cause alone.
  HeldBytes hold(const std::string& file, const Placement& placement) const {
    if (placement.summed) verify(file, *placement.summed);
    if (placement.bytes <= kMostCopiedBytes) return copy_of(file, placement);
    if (MappedFile::count() < kMostMappedEntries) {
      const auto mapping =
          std::make_shared<const MappedFile>(file, placement.offset, placement.bytes);
      return {mapping, mapping->bytes()};
    }
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const MappedFile> whole = whole_files_[file].lock();
    if (!whole && MappedFile::count() >= kMostMappedFiles) return copy_of(file, placement);
    if (!whole) whole_files_[file] = whole = std::make_shared<const MappedFile>(file);
    if (placement.bytes > std::ssize(whole->bytes()) - placement.offset) {
      throw InputError("the file has shrunk since it was opened");
    }
    return {whole, whole->bytes().subspan(placement.offset, placement.bytes)};
  }

 private:
  static HeldBytes copy_of(const std::string& file, const Placement& placement) {
    const auto copy = std::make_shared<const Buffer<std::byte>>(
        read_part(file, placement.offset, placement.bytes));
    return {copy, *copy};
  }

  mutable std::mutex mutex_;
  mutable std::map<std::string, std::weak_ptr<const MappedFile>> whole_files_;
};

}  // namespace io

namespace {

io::Listing list_path(const std::filesystem::path& path, const ReadSettings& options) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? io::list_folder(path, options)
                                                      : io::list_file(path, options);
}

[[noreturn]] void refuse_duplicate(const Entry& first, const Entry& second) {
  const std::string where = io::tensor_context(second.file, second.name);
  throw InputError(first.file == second.file
                       ? where + " appears twice"
                       : fmt::format("{} appears twice: it is in {} too", where, first.file));
}

}  // namespace

struct Checkpoint::Contents {
  std::filesystem::path path;
  std::vector<Entry> entries;
  std::vector<io::Placement> placements;
  io::EntryMemory memory;
  mutable std::once_flag stray_scales_found;
  mutable std::optional<io::StrayScales> stray_scales;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> notes;
  std::unordered_map<std::string_view, std::size_t> index;  // of the names in `entries`
  std::optional<io::Overlay> overlay;                       // in place of the placements
};

Checkpoint::Checkpoint(const std::filesystem::path& path, const ReadSettings& options) {
  io::Listing listing = list_path(path, options);
  auto contents = std::make_shared<Contents>();
  contents->path = path;
  contents->metadata = std::move(listing.metadata);
  contents->notes = std::move(listing.notes);
  contents->entries.reserve(listing.entries.size());  // the index points into them
  contents->placements.reserve(listing.entries.size());
  for (auto& [entry, placement] : listing.entries) {
    const Entry& added = contents->entries.emplace_back(std::move(entry));
    const auto [found, is_new] = contents->index.emplace(added.name, contents->placements.size());
    if (!is_new) refuse_duplicate(contents->entries[found->second], added);
    contents->placements.push_back(std::move(placement));
  }
  contents_ = std::move(contents);
}

const std::filesystem::path& Checkpoint::path() const {
  return contents_->path;
}

const std::vector<Entry>& Checkpoint::entries() const {
  return contents_->entries;
}

const std::map<std::string, std::string>& Checkpoint::metadata() const {
  return contents_->metadata;
}

const std::vector<std::string>& Checkpoint::notes() const {
  return contents_->notes;
}

bool Checkpoint::contains(std::string_view name) const {
  return contents_->index.contains(name);
}

const Entry& Checkpoint::entry(std::string_view name) const {
  const auto found = contents_->index.find(name);
  if (found != contents_->index.end()) return entries()[found->second];
  std::vector<std::string_view> names;
  for (const Entry& each : entries()) names.emplace_back(each.name);
  throw InputError(fmt::format("{}: there is no tensor '{}'{}", path().string(), name,
                               detail::suggestion(name, names)));
}

StoredTensor Checkpoint::read(std::string_view name) const {
  const Entry& found = entry(name);
  if (contents_->overlay) return read_overlaid(found);
  const io::Placement& placement = contents_->placements[contents_->index.at(name)];
  const std::string where = io::tensor_context(found.file, name);
  if (found.type == io::kUnknownType) throw InputError(where + ": its type is unknown");
  const io::HeldBytes held =
      io::with_context(where, [&] { return contents_->memory.hold(found.file, placement); });
  StoredTensor tensor;
  tensor.entry_ = found;
  tensor.strides_ = placement.strides;
  tensor.owner_ = held.owner;
  tensor.bytes_ = held.bytes;
  if (placement.decode) {
    const auto decoded = std::make_shared<const Buffer<std::byte>>(
        io::with_context(where, [&] { return placement.decode(held.bytes); }));
    tensor.owner_ = decoded;
    tensor.bytes_ = *decoded;
  }
  return tensor;
}

Checkpoint::Checkpoint(io::Overlay overlay) {
  auto contents = std::make_shared<Contents>();
  contents->path = overlay.base.path();
  contents->metadata = overlay.base.metadata();
  contents->notes = overlay.base.notes();
  contents->entries.swap(overlay.entries);
  for (const Entry& entry : contents->entries) {
    contents->index.emplace(entry.name, contents->index.size());
  }
  contents->overlay = std::move(overlay);
  contents_ = std::move(contents);
}

StoredTensor Checkpoint::read_overlaid(const Entry& entry) const {
  const std::shared_ptr<const Buffer<float>> values = contents_->overlay->compute(entry);
  if (!values) return contents_->overlay->base.read(entry.name);
  StoredTensor tensor;
  tensor.entry_ = entry;
  tensor.owner_ = values;
  tensor.bytes_ = std::as_bytes(std::span(*values));
  return tensor;
}

const io::StrayScales& io::StrayScales::of(const Checkpoint& checkpoint) {
  const Checkpoint::Contents& contents = *checkpoint.contents_;
  std::call_once(contents.stray_scales_found, [&] { contents.stray_scales.emplace(checkpoint); });
  return contents.stray_scales.value();
}

TensorView StoredTensor::view() const& {
  return io::with_context(io::tensor_context(entry_.file, entry_.name), [this] {
    const std::optional<DType> dtype = io::stored_type(entry_.type).dtype;
    if (!dtype) {
      throw InputError(fmt::format("its type is {}, not F32, BF16, F16 or F64{}", entry_.type,
                                   io::hint_at_declared_type(io::stored_type(entry_.type))));
    }
    return TensorView(bytes_, *dtype, entry_.shape, strides_);
  });
}

}  // namespace fp4lab
