// Where an entry's values lie in its file, and what must be done to them first.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "fp4lab/buffer.hpp"
#include "fp4lab/tensor.hpp"

namespace fp4lab::io {

using Decoder = std::function<Buffer<std::byte>(std::span<const std::byte>)>;

/// A run of a file with a checksum, which several entries may share.
struct SummedRange {
  SummedRange(std::int64_t start, std::int64_t size, std::uint32_t sum)
      : offset(start), bytes(size), crc(sum) {}

  std::int64_t offset;
  std::int64_t bytes;
  std::uint32_t crc;
  std::atomic<bool> is_verified = false;
};

struct Placement {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  Shape strides{};          // of what `decode` gives; see StoredTensor::strides
  Decoder decode{};         // empty if the bytes serve as they are mapped
  bool is_untyped = false;  // listed as U8, because the file says only that each value is a byte
  std::shared_ptr<SummedRange> summed{};  // to verify before the first reading
};

/// Makes `next` the last step of the decoding.
void add_step(Placement& placement, Decoder next);

/// Throws InputError if so many bytes are beyond the limit for an entry that is not mapped.
void require_decodable(std::int64_t bytes);

/// A run of bytes that tensors point into, which PyTorch calls a storage.
struct Backing {
  std::int64_t offset = 0;  // in the file
  std::int64_t stored_bytes = 0;
  std::int64_t size = 0;  // once unpacked
  Decoder unpack{};
  std::shared_ptr<SummedRange> summed{};
};

/// `part` lies within `file`, and is not packed.
Backing storage_in(std::string_view file, std::string_view part);

/// How a tensor lies in its storage.
struct Layout {
  std::int64_t item_bytes = 1;
  Shape shape{};
  Shape strides{};          // in items; empty for row-major
  std::int64_t offset = 0;  // in bytes
  bool big_endian = false;
};

/// Values are put in row-major order, unless `is_float` and they have several axes.
/// Throws InputError if any lies outside the storage.
Placement place(const Backing& storage, const Layout& layout, bool is_float);

/// The items of a strided tensor in row-major order.
Buffer<std::byte> gather(std::span<const std::byte> bytes, std::int64_t item_bytes,
                         const Shape& shape, const Shape& strides);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace fp4lab::io
