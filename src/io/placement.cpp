#include "io/placement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "fp4lab/error.hpp"
#include "io/limits.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::io {
namespace {

using Bytes = std::span<const std::byte>;

bool is_row_major(const Layout& layout) {
  std::int64_t expected = 1;
  for (std::size_t axis = layout.strides.size(); axis-- > 0; expected *= layout.shape[axis]) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != expected) return false;
  }
  return true;
}

/// The bytes from the first value to the end of the last, of a tensor that has values.
std::int64_t reach_within(std::int64_t storage_bytes, const Layout& layout) {
  std::int64_t items = layout.strides.empty() ? value_count(layout.shape) : 1;
  bool is_inside = layout.offset >= 0 && layout.offset <= storage_bytes;
  for (std::size_t axis = 0; is_inside && axis < layout.strides.size(); ++axis) {
    std::int64_t reach = 0;
    is_inside = layout.strides[axis] >= 0 &&
                !__builtin_mul_overflow(layout.shape[axis] - 1, layout.strides[axis], &reach) &&
                !__builtin_add_overflow(items, reach, &items);
  }
  if (!is_inside || items > (storage_bytes - layout.offset) / layout.item_bytes) {
    throw InputError(fmt::format("its {} values reach outside their storage of {} bytes",
                                 shape_text(layout.shape), storage_bytes));
  }
  return items * layout.item_bytes;
}

Buffer<std::byte> swap_bytes(Bytes bytes, std::size_t item_bytes) {
  Buffer<std::byte> swapped(bytes.size());
  for (std::size_t at = 0; at < bytes.size(); at += item_bytes) {
    const auto item = bytes.subspan(at, item_bytes);
    std::reverse_copy(item.begin(), item.end(), &swapped[at]);
  }
  return swapped;
}

/// `bytes` of the storage, from `offset` on.
Placement part_of(const Backing& storage, std::int64_t offset, std::int64_t bytes) {
  if (!storage.unpack)
    return {.offset = storage.offset + offset, .bytes = bytes, .summed = storage.summed};
  require_decodable(storage.size);
  const auto unpack_part = [unpack = storage.unpack, offset, bytes](Bytes packed) {
    Buffer<std::byte> whole = unpack(packed);
    if (std::ssize(whole) < offset + bytes)
      throw InputError("the file has changed since it was opened");
    std::memmove(whole.data(), &whole[offset], bytes);
    whole.resize(bytes);
    return whole;
  };
  return {.offset = storage.offset, .bytes = storage.stored_bytes, .decode = unpack_part};
}

}  // namespace

void add_step(Placement& placement, Decoder next) {
  if (placement.decode) {
    next = [first = std::move(placement.decode), second = std::move(next)](Bytes bytes) {
      return second(first(bytes));
    };
  }
  placement.decode = std::move(next);
}

void require_decodable(std::int64_t bytes) {
  if (bytes <= kMaxDecodedBytes) return;
  throw InputError(
      fmt::format("it would unpack to {} bytes; the limit is {}", bytes, kMaxDecodedBytes));
}

Backing storage_in(std::string_view file, std::string_view part) {
  return {part.data() - file.data(), std::ssize(part), std::ssize(part)};
}

Placement place(const Backing& storage, const Layout& layout, bool is_float) {
  const std::int64_t count = value_count(layout.shape);
  if (count == 0) return {};
  const std::int64_t reach = reach_within(storage.size, layout);
  // Strides of zero can make a few bytes stand for any number of values.
  if (count * layout.item_bytes > reach) require_decodable(count * layout.item_bytes);

  Placement placement = part_of(storage, layout.offset, reach);
  if (layout.big_endian && layout.item_bytes > 1) {
    add_step(placement,
             [item = layout.item_bytes](Bytes bytes) { return swap_bytes(bytes, item); });
  }
  if (is_row_major(layout)) return placement;
  if (is_float && layout.shape.size() > 1) {
    placement.strides = layout.strides;
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      if (layout.shape[axis] == 1) placement.strides[axis] = 1;  // whatever it was, it is unused
    }
  } else {
    add_step(placement, [layout](Bytes bytes) {
      return gather(bytes, layout.item_bytes, layout.shape, layout.strides);
    });
  }
  return placement;
}

Buffer<std::byte> gather(Bytes bytes, std::int64_t item_bytes, const Shape& shape,
                         const Shape& strides) {
  const std::int64_t count = value_count(shape);
  const std::int64_t cols = shape.back();
  Buffer<std::byte> result(count * item_bytes);
  for (std::int64_t first = 0; first < count; first += cols) {
    std::int64_t source = 0;
    std::int64_t rest = first / cols;
    for (std::size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis]) {
      source += rest % shape[axis] * strides[axis];
    }
    for (std::int64_t col = 0; col < cols; ++col) {
      std::memcpy(&result[(first + col) * item_bytes],
                  &bytes[(source + col * strides.back()) * item_bytes], item_bytes);
    }
  }
  return result;
}

}  // namespace fp4lab::io
