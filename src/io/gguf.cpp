#include "io/gguf.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "io/context.hpp"
#include "io/gguf_types.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"

namespace fp4lab::io {
namespace {

enum class ValueType : std::uint8_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  flag,
  text,
  array,
  u64,
  i64,
  f64
};

constexpr std::uint64_t kMostItemsShown = 64;
constexpr std::uint64_t kDefaultAlignment = 32;

/// Takes the header's fields in turn.
class Header {
 public:
  explicit Header(std::string_view bytes) : bytes_(bytes) {
    take(4);
    const auto version = number<std::uint32_t>();
    // Only the version shows the byte order.
    big_endian_ = version != 0 && version % (1U << 24) == 0;
    if (const std::uint32_t real = big_endian_ ? version >> 24 : version; real != 2 && real != 3) {
      throw InputError(fmt::format("it has version {}, and versions 2 and 3 are read", real));
    }
  }

  [[nodiscard]] bool big_endian() const { return big_endian_; }
  [[nodiscard]] std::uint64_t position() const { return position_; }

  void require(std::uint64_t bytes) const {
    if (bytes > kMaxHeaderBytes - position_) {
      throw InputError(fmt::format("it claims more than the limit of {} bytes", kMaxHeaderBytes));
    }
    if (bytes > bytes_.size() - position_) {
      throw InputError(fmt::format("the file is cut short at byte {}", bytes_.size()));
    }
  }

  template <class T>
  T number() {
    std::array<char, sizeof(T)> raw{};
    std::memcpy(raw.data(), take(sizeof(T)).data(), sizeof(T));
    if (big_endian_) std::reverse(raw.begin(), raw.end());
    return std::bit_cast<T>(raw);
  }

  std::string_view text() { return take(number<std::uint64_t>()); }

  std::uint64_t record_count(std::string_view what) {
    const auto count = number<std::uint64_t>();
    if (count <= kMaxTensors) return count;
    throw InputError(fmt::format("it claims {} {}; the limit is {}", count, what, kMaxTensors));
  }

  ValueType value_type() {
    const auto type = number<std::uint32_t>();
    if (type <= static_cast<std::uint32_t>(ValueType::f64)) return static_cast<ValueType>(type);
    throw InputError(fmt::format("the value has the unknown type {}", type));
  }

 private:
  std::string_view take(std::uint64_t bytes) {
    require(bytes);
    position_ += bytes;
    return bytes_.substr(position_ - bytes, bytes);
  }

  std::string_view bytes_;
  std::uint64_t position_ = 0;
  bool big_endian_ = false;
};

std::string read_value(Header& header, ValueType type, std::size_t depth);

std::string read_array(Header& header, std::size_t depth) {
  if (depth == kMaxNesting) {
    throw InputError(fmt::format("arrays are nested more than {} levels deep", kMaxNesting));
  }
  const ValueType type = header.value_type();
  const auto count = header.number<std::uint64_t>();
  header.require(count);  // an item takes a byte or more
  std::string items;
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::string item = read_value(header, type, depth + 1);
    if (count > kMostItemsShown) continue;
    items += (i == 0 ? "" : ", ") + (type == ValueType::text ? dump(item) : item);
  }
  return count > kMostItemsShown ? fmt::format("[{} items]", count) : "[" + items + "]";
}

std::string read_value(Header& header, ValueType type, std::size_t depth) {
  switch (type) {
    case ValueType::u8:
      return std::to_string(header.number<std::uint8_t>());
    case ValueType::i8:
      return std::to_string(header.number<std::int8_t>());
    case ValueType::u16:
      return std::to_string(header.number<std::uint16_t>());
    case ValueType::i16:
      return std::to_string(header.number<std::int16_t>());
    case ValueType::u32:
      return std::to_string(header.number<std::uint32_t>());
    case ValueType::i32:
      return std::to_string(header.number<std::int32_t>());
    case ValueType::u64:
      return std::to_string(header.number<std::uint64_t>());
    case ValueType::i64:
      return std::to_string(header.number<std::int64_t>());
    case ValueType::f32:
      return fmt::format("{}", header.number<float>());
    case ValueType::f64:
      return fmt::format("{}", header.number<double>());
    case ValueType::flag:
      return header.number<std::uint8_t>() != 0 ? "true" : "false";
    case ValueType::text:
      return std::string(header.text());
    case ValueType::array:
      break;
  }
  return read_array(header, depth);
}

std::int64_t alignment_of(const Listing& listing) {
  const auto found = listing.metadata.find("general.alignment");
  if (found == listing.metadata.end()) return kDefaultAlignment;
  for (int exponent = 0; exponent < 32; ++exponent) {
    const std::int64_t power = std::int64_t{1} << exponent;
    if (found->second == std::to_string(power)) return power;
  }
  throw InputError(fmt::format("general.alignment is {:.40}, not a power of two", found->second));
}

std::int64_t read_size(Header& header) {
  const auto size = header.number<std::uint64_t>();
  if (size <= kMaxValues) return static_cast<std::int64_t>(size);
  throw InputError(fmt::format("the size or offset {} is impossibly large", size));
}

/// The offset is still counted from the start of the data.
PlacedEntry read_tensor(Header& header, const std::string& name, std::vector<std::string>& notes) {
  const auto rank = header.number<std::uint32_t>();
  if (rank > kMaxDimensions) {
    throw InputError(
        fmt::format("the shape has {} dimensions; the limit is {}", rank, kMaxDimensions));
  }
  PlacedEntry placed;
  Shape& shape = placed.entry.shape;
  for (std::uint32_t axis = 0; axis < rank; ++axis) shape.insert(shape.begin(), read_size(header));
  const auto number = header.number<std::uint32_t>();
  const StoredType& type = ggml_type(number);
  if (type.name == kUnknownType) {
    notes.push_back(
        fmt::format("'{}' cannot be read: its ggml type, number {}, is unknown", name, number));
  }
  placed.entry.name = name;
  placed.entry.type = type.name;
  placed.placement.offset = read_size(header);
  placed.placement.bytes = byte_count(type, shape);
  if (header.big_endian() && type.kind != TypeKind::blocks) {
    const std::int64_t bytes = placed.placement.bytes;
    const Layout layout = {.item_bytes = type.bits / 8, .shape = shape, .big_endian = true};
    placed.placement.decode = place({0, bytes, bytes}, layout, false).decode;
  }
  return placed;
}

void read_records(Header& header, Listing& listing) {
  const std::uint64_t tensors = header.record_count("tensors");
  const std::uint64_t keys = header.record_count("keys");
  for (std::uint64_t i = 0; i < keys; ++i) {
    const std::string key(header.text());
    listing.metadata[key] = with_context("key '" + key.substr(0, 80) + "'", [&] {
      return read_value(header, header.value_type(), 0);
    });
  }
  for (std::uint64_t i = 0; i < tensors; ++i) {
    const std::string name(header.text());
    listing.entries.push_back(with_context(tensor_context(name.substr(0, 200)), [&] {
      return read_tensor(header, name, listing.notes);
    }));
  }
}

/// A damaged offset would otherwise read as other values.
void check_offsets(const Listing& listing, std::int64_t alignment, std::int64_t data_bytes) {
  std::vector<const PlacedEntry*> order;
  for (const PlacedEntry& placed : listing.entries) {
    if (value_count(placed.entry.shape) > 0) order.push_back(&placed);
  }
  std::ranges::stable_sort(order, {}, [](const PlacedEntry* at) { return at->placement.offset; });
  std::int64_t covered = 0;
  for (const PlacedEntry* placed : order) {
    const std::string where = tensor_context(placed->entry.name);
    const Placement& placement = placed->placement;
    if (placement.offset % alignment != 0) {
      throw InputError(fmt::format("{}: its offset, {}, is no multiple of the alignment, {}", where,
                                   placement.offset, alignment));
    }
    if (placement.offset < covered) throw InputError(where + " overlaps the one before it");
    covered =
        placement.offset + std::max<std::int64_t>(placement.bytes, 1);  // if its size is unknown
    if (covered > data_bytes) {
      throw InputError(fmt::format(
          "the file is cut short: {} ends at byte {} of the data, but there are only {}", where,
          covered, std::max<std::int64_t>(data_bytes, 0)));
    }
  }
}

}  // namespace

bool is_gguf(std::string_view bytes) {
  return bytes.starts_with("GGUF");
}

Listing list_gguf(const FileContent& file) {
  Listing listing;
  const auto header_bytes = with_context("bad GGUF header", [&] {
    Header header(file.bytes);
    read_records(header, listing);
    return static_cast<std::int64_t>(header.position());
  });
  const std::int64_t alignment = alignment_of(listing);
  const std::int64_t data_start = (header_bytes + alignment - 1) / alignment * alignment;
  check_offsets(listing, alignment, std::ssize(file.bytes) - data_start);
  for (auto& [entry, placement] : listing.entries) {
    entry.file = file.path.string();
    placement.offset = placement.bytes == 0 ? 0 : placement.offset + data_start;
  }
  return listing;
}

}  // namespace fp4lab::io
