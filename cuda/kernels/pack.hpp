// Rewrites an operand for the tensor cores, and copies parts of one to shared memory.
#pragma once

#include "kernels/stored.hpp"

namespace fp4lab::gpu {

FP4LAB_DEVICE std::uint32_t packed_codes(const Stored& source, Index row, Index word) {
  const int count = 32 / source.code_bits;
  std::uint32_t codes = 0;
  for (int i = 0; i < count; ++i) {
    codes |= load_code(source, {row, word * count + i}) << i * source.code_bits;
  }
  return codes;
}

/// A wider or taller block's scale is repeated, and an operand without scales along K gets ones.
FP4LAB_DEVICE std::uint32_t packed_scales(const PackArguments& arguments, Index row, Index tile) {
  const Stored& source = arguments.source;
  const bool is_nvfp4 = arguments.kind == MmaKind::nvfp4;
  std::uint32_t scales = 0;
  FP4LAB_NO_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Place at = {row, (4 * tile + i) * (is_nvfp4 ? 16 : 32)};
    if (at.row >= source.rows || at.col >= source.cols) break;
    const float scale = load_inner_scale(source, at);
    scales |= (is_nvfp4 ? encode_two(Narrow::e4m3, scale, 0) : encode_e8m0(scale)) << 8 * i;
  }
  return scales;
}

FP4LAB_DEVICE void pack_operand(const PackArguments& arguments, NoShared& /*shared*/) {
  const Packed& packed = arguments.packed;
  const Index first = ptx::block() * kTileThreads + ptx::thread();
  const Index stride = ptx::blocks() * kTileThreads;
  const Index row_words = packed.row_bytes / 4;
  const Index code_words = packed.codes != nullptr ? packed.rows * row_words : 0;
  for (Index word = first; word < code_words; word += stride) {
    ptx::store(packed.codes + 4 * word,
               packed_codes(arguments.source, word / row_words, word % row_words));
  }
  const Index scale_words =
      packed.scales != nullptr ? round_up(packed.rows, 128) * packed.scale_tiles : 0;
  for (Index word = first; word < scale_words; word += stride) {
    const Index tile = word / 128;
    const Index row = tile / packed.scale_tiles * 128 + word % 4 * 32 + word % 128 / 4;
    ptx::store(packed.scales + 4 * word, packed_scales(arguments, row, tile % packed.scale_tiles));
  }
}

/// Starts the copy of 16 bytes of a row, or of zeros beyond the operand.
FP4LAB_DEVICE void copy_codes(void* to, const Packed& operand, Index row, Index byte) {
  const bool present = row < operand.rows && byte < operand.row_bytes;
  ptx::copy_async(to, operand.codes + (present ? row * operand.row_bytes + byte : 0), present);
}

/// Starts the copy of `count` tiles of scales, from tile `first` of the 128 rows that begin at
/// `top`.
FP4LAB_DEVICE void copy_scales(std::uint8_t* to, const Packed& operand, Index top, Index first,
                               int count) {
  const int byte = 16 * ptx::thread();
  if (byte >= count * kScaleTileBytes) return;
  const bool present = first + byte / kScaleTileBytes < operand.scale_tiles;
  const Index start = (top / 128 * operand.scale_tiles + first) * kScaleTileBytes;
  ptx::copy_async(to + byte, operand.scales + (present ? start + byte : 0), present);
}

/// Where 16 bytes of a row lie for a descriptor, in a tile whose rows have `chunks` times 16 bytes.
FP4LAB_DEVICE int core_offset(int row, int chunk, int chunks) {
  return (row / 8 * chunks + chunk) * 128 + row % 8 * 16;
}

}  // namespace fp4lab::gpu
