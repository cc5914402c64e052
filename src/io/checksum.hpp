#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fp4lab::io {

/// The CRC-32 of zip and zlib. `so_far` is that of the bytes before these.
std::uint32_t checksum(std::span<const std::byte> bytes, std::uint32_t so_far = 0);

}  // namespace fp4lab::io
