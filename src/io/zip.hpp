// The directory of a zip archive, zip64 included. It is read here because mapping a member needs
// its place in the file, which libzip and libarchive do not tell. zlib does the inflating.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/placement.hpp"

namespace fp4lab::io {

/// It points into the archive.
struct ZipMember {
  std::string_view name;
  std::string_view stored;
  std::int64_t size = 0;  // once unpacked
  bool is_deflated = false;
  std::uint32_t crc = 0;
};

bool is_zip(std::string_view bytes);
/// Also of an archive that is cut short. Empty if there is none.
std::string_view first_zip_name(std::string_view bytes);

/// Throws InputError for a damaged archive, or one that is encrypted or packed in another way.
std::vector<ZipMember> zip_members(std::string_view bytes);

/// Throws InputError if the checksum of a member that is not deflated differs.
void verify_stored(const ZipMember& member);
/// The member's first `count` bytes, or all if it has fewer. A whole member is verified.
Buffer<std::byte> read_member(const ZipMember& member, std::int64_t count);
Backing member_storage(std::string_view archive, const ZipMember& member);

}  // namespace fp4lab::io
