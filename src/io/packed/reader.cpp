#include "io/packed/reader.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "io/floats.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::io {
namespace {

constexpr std::int64_t kSlabValues = 1 << 18;

StoredTensor read_codes(const Checkpoint& checkpoint, const PackedWeight& weight) {
  require_fit(checkpoint, weight);
  return checkpoint.read(weight.codes);
}

const std::uint8_t* start_of(const StoredTensor& stored) {
  return reinterpret_cast<const std::uint8_t*>(stored.bytes().data());
}

/// A GGUF block's bytes hold its first half in their low nibbles, and the rest in the high ones.
void pair_neighbours(const std::uint8_t* halves, std::int64_t bytes, std::uint8_t* pairs) {
  for (std::int64_t i = 0; i < bytes / 2; ++i) {
    const unsigned even = halves[2 * i];
    const unsigned odd = halves[2 * i + 1];
    pairs[i] = static_cast<std::uint8_t>((even & 0xF) | odd << 4);
    pairs[bytes / 2 + i] = static_cast<std::uint8_t>(even >> 4 | (odd & 0xF0));
  }
}

}  // namespace

const Scheme& scheme_of(const PackedWeight& weight) {
  // By layout, and then by format.
  static const std::array<std::array<Scheme, 2>, 5> schemes = {{
      {"nvfp4:dialect=modelopt", "mxfp4:dialect=modelopt"},
      {"nvfp4:dialect=compressed-tensors", "mxfp4:dialect=compressed-tensors"},
      {"nvfp4", "mxfp4"},
      {"nvfp4:dialect=ggml", "mxfp4:dialect=ggml"},
      {"nvfp4", "mxfp4"},
  }};
  return schemes.at(static_cast<std::size_t>(weight.layout))
      .at(static_cast<std::size_t>(weight.format));
}

PackedReader::PackedReader(const Checkpoint& checkpoint, PackedWeight weight)
    : weight_(std::move(weight)), codes_(read_codes(checkpoint, weight_)) {
  if (!weight_.scales.empty()) scales_ = checkpoint.read(weight_.scales);
  if (!weight_.level.name.empty()) levels_ = read_floats(checkpoint, weight_.level.name);
  const std::int64_t values = value_count(weight_.shape);
  if (values == 0) return;
  const std::int64_t count = weight_.shape.size() >= 3 ? weight_.shape[0] : 1;
  const std::int64_t rows = values / cols() / count;
  for (std::int64_t i = 0; i < count; ++i) matrices_.push_back({i * rows, rows});
}

std::vector<RowRange> PackedReader::slabs(RowRange matrix) const {
  const std::int64_t step = std::max<std::int64_t>(kSlabValues / cols(), 1);
  std::vector<RowRange> pieces;
  for (std::int64_t done = 0; done < matrix.count; done += step) {
    pieces.push_back({matrix.first + done, std::min(step, matrix.count - done)});
  }
  return pieces;
}

std::optional<float> PackedReader::level(std::int64_t row) const {
  if (levels_.empty()) return std::nullopt;
  return levels_[levels_.size() == 1 ? 0 : row / matrices_[0].count];
}

QuantizedTensor PackedReader::read(RowRange rows) const {
  QuantizedTensor tensor = {.scheme = scheme_of(weight_), .shape = {rows.count, cols()}};
  const std::int64_t row_codes = cols() / 2;
  const std::int64_t row_scales = cols() / block_size(weight_.format);
  tensor.codes.resize(rows.count * row_codes);
  tensor.scales.resize(rows.count * row_scales);
  if (!scales_) {
    unpack_gguf(rows, tensor);
    return tensor;
  }
  std::memcpy(tensor.codes.data(), start_of(codes_) + rows.first * row_codes, tensor.codes.size());
  std::memcpy(tensor.scales.data(), start_of(*scales_) + rows.first * row_scales,
              tensor.scales.size());
  if (const std::optional<float> stored = level(rows.first)) {
    (weight_.level.divides ? tensor.global_scale : tensor.tensor_scale).assign(1, *stored);
  }
  return tensor;
}

// A record is the scales of one block, or of four for NVFP4, and then the codes of each.
void PackedReader::unpack_gguf(RowRange rows, QuantizedTensor& tensor) const {
  const std::int64_t block_bytes = block_size(weight_.format) / 2;
  const std::int64_t record_blocks = weight_.format == PackedFormat::nvfp4 ? 4 : 1;
  const std::int64_t row_blocks = cols() / block_size(weight_.format);
  const std::uint8_t* in = start_of(codes_) + rows.first * row_blocks * (1 + block_bytes);
  for (std::int64_t block = 0; block < std::ssize(tensor.scales); block += record_blocks) {
    std::copy_n(in, record_blocks, &tensor.scales[block]);
    in += record_blocks;
    for (std::int64_t i = 0; i < record_blocks; ++i, in += block_bytes) {
      pair_neighbours(in, block_bytes, &tensor.codes[(block + i) * block_bytes]);
    }
  }
}

}  // namespace fp4lab::io
