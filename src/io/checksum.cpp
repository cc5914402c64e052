#include "io/checksum.hpp"

#define ZLIB_CONST
#include <zlib.h>

namespace fp4lab::io {

std::uint32_t checksum(std::span<const std::byte> bytes, std::uint32_t so_far) {
  if (bytes.empty()) return so_far;  // zlib starts afresh on a null pointer
  return static_cast<std::uint32_t>(
      crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace fp4lab::io
