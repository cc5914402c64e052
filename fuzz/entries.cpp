#include "entries.hpp"

#include "io/stored_type.hpp"
#include "require.hpp"

namespace fp4lab::fuzz {

io::FileContent as_file(std::string_view input) {
  return {"/dev/null/input", input};
}

void read_entries(const io::Listing& listing, std::string_view file) {
  // Strides of zero let a few bytes stand for gigabytes, which is slow and no fault.
  std::int64_t budget = 1 << 16;
  for (const auto& [entry, placement] : listing.entries) {
    require(placement.offset >= 0 && placement.bytes >= 0 &&
                placement.bytes <= std::ssize(file) - placement.offset,
            "an entry lies within its file");
    budget -= io::value_count(entry.shape) + 1;
    if (budget < 0) return;
    auto bytes = std::as_bytes(std::span(file.substr(placement.offset, placement.bytes)));
    const Buffer<std::byte> decoded =
        placement.decode ? placement.decode(bytes) : Buffer<std::byte>();
    if (placement.decode) bytes = decoded;
    if (placement.strides.empty()) {
      require(std::ssize(bytes) == io::byte_count(entry), "an entry has the bytes of its shape");
    } else {
      const io::StoredType& type = io::stored_type(entry.type);
      require(type.dtype && entry.shape.size() > 1, "only floats with several axes have strides");
      io::gather(bytes, type.bits / 8, entry.shape, placement.strides);
    }
  }
}

}  // namespace fp4lab::fuzz
