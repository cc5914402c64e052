#include "io/npz.hpp"

#include "io/cursor.hpp"
#include "io/npy.hpp"
#include "io/utf8.hpp"

namespace fp4lab::io {
namespace {

constexpr std::string_view kExtension = ".npy";

NumpyArray read_header(const ZipMember& member) {
  constexpr std::int64_t kLongestHeader = 1 << 20;
  const Buffer<std::byte> start = read_member(member, 12);
  const auto length = static_cast<std::int64_t>(
      start.size() < 12
          ? 0
          : little_endian(as_text(start).substr(8, start[6] == std::byte{1} ? 2 : 4)));
  const Buffer<std::byte> header = read_member(member, std::min(12 + length, kLongestHeader));
  return read_npy_header(as_text(header));
}

}  // namespace

Listing list_npz(const FileContent& file, const std::vector<ZipMember>& members) {
  Listing listing;
  for (const ZipMember& member : members) {
    // The archiver of macOS adds a twin of each file.
    if (!member.name.ends_with(kExtension) || member.name.starts_with("__MACOSX/")) continue;
    const std::string name =
        valid_utf8(member.name.substr(0, member.name.size() - kExtension.size()));
    add_or_skip(listing, name, [&] {
      add_array(listing, {.name = name, .file = file.path.string()}, read_header(member),
                member_storage(file.bytes, member));
    });
  }
  if (!listing.entries.empty() || members.empty()) return listing;
  throw InputError(listing.notes.empty()
                       ? "this zip archive is neither a PyTorch file nor a .npz; unpack it first"
                       : "it holds no array of numbers; " + listing.notes.front());
}

}  // namespace fp4lab::io
