#include <algorithm>
#include <functional>
#include <unordered_map>

#include "checkpoint/reader.hpp"
#include "cpu/executor.hpp"
#include "fp4lab/quantize.hpp"
#include "fp4lab/weights.hpp"
#include "io/overlay.hpp"
#include "io/stored_type.hpp"
#include "numeric/float_mode.hpp"

namespace fp4lab {
namespace detail {

void decode_rows(const checkpoint::WeightReader& reader, checkpoint::RowRange rows,
                 std::span<float> values) {
  const numeric::DefaultFloatMode float_mode;
  if (!reader.weight().format->is_fp4()) {
    const checkpoint::UnpackedRows unpacked = reader.unpack(rows);
    std::ranges::transform(unpacked.elements, unpacked.steps, values.begin(), std::multiplies());
    return;
  }
  dequantize_into(reader.read(rows), values, {.threads = 1});
  const std::optional<float> tensor_scale = reader.tensor_scale(rows.first);
  if (!tensor_scale || reader.weight().layout != checkpoint::kGgufLayout) return;
  for (float& value : values) value *= *tensor_scale;
}

std::vector<checkpoint::RowRange> model_pieces(const checkpoint::WeightReader& reader) {
  if (reader.weight().layout->packing == checkpoint::Packing::transposed) return reader.matrices();
  // The cache must hold a piece and the file's copy of it.
  constexpr Index kValues = 1 << 16;
  std::vector<checkpoint::RowRange> pieces;
  for (const checkpoint::RowRange& matrix : reader.matrices()) {
    const Index step = std::max<Index>(kValues / reader.cols(), 1);
    for (Index done = 0; done < matrix.count; done += step)
      pieces.push_back({matrix.first + done, std::min(step, matrix.count - done)});
  }
  return pieces;
}

void decode_piece(const checkpoint::WeightReader& reader, checkpoint::RowRange piece,
                  std::span<float> values) {
  if (reader.weight().layout->packing != checkpoint::Packing::transposed) {
    return decode_rows(reader, piece, values);
  }
  Buffer<float> rows;
  for (const checkpoint::RowRange& slab : reader.slabs(piece)) {
    rows.resize(slab.count * reader.cols());
    decode_rows(reader, slab, rows);
    for (Index col = 0; col < reader.cols(); ++col) {
      float* to = &values[col * piece.count + slab.first - piece.first];
      for (Index row = 0; row < slab.count; ++row) to[row] = rows[row * reader.cols() + col];
    }
  }
}

namespace {

Buffer<float> decode_whole(const checkpoint::WeightReader& reader, const Options& options) {
  const std::vector<checkpoint::RowRange> pieces = model_pieces(reader);
  Buffer<float> values(io::value_count(reader.weight().shape));
  if (pieces.empty()) return values;
  const Index cols = reader.cols();
  Executor(options).for_each(std::ssize(pieces), pieces[0].count * cols, [&](Index i) {
    decode_piece(reader, pieces[i],
                 std::span(values).subspan(pieces[i].first * cols, pieces[i].count * cols));
  });
  return values;
}

}  // namespace

Checkpoint decode_found_weights(const Checkpoint& checkpoint, std::vector<checkpoint::Weight> all,
                                int threads) {
  std::unordered_map<std::string, checkpoint::Weight> weights;
  std::unordered_map<std::string, std::string> owners;  // of the parts
  for (checkpoint::Weight& weight : all) {
    const bool name_is_taken = weight.name != weight.codes && checkpoint.contains(weight.name);
    if (weight.defect || name_is_taken) continue;
    for (const std::string& part : weight.parts()) owners[part] = weight.name;
    const std::string name = weight.name;
    weights.emplace(name, std::move(weight));
  }
  if (weights.empty()) return checkpoint;

  io::Overlay overlay = {checkpoint};
  for (const Entry& entry : checkpoint.entries()) {
    const auto owner = owners.find(entry.name);
    if (owner == owners.end()) {
      overlay.entries.push_back(entry);
    } else if (const checkpoint::Weight& weight = weights.at(owner->second);
               weight.codes == entry.name) {
      overlay.entries.push_back({weight.name, "F32", weight.shape, entry.file});
    }
  }
  overlay.compute = [checkpoint, packed = std::move(weights),
                     threads](const Entry& entry) -> std::shared_ptr<const Buffer<float>> {
    const auto found = packed.find(entry.name);
    if (found == packed.end()) return nullptr;
    return std::make_shared<const Buffer<float>>(
        decode_whole({checkpoint, found->second}, {threads}));
  };
  return std::move(overlay).checkpoint();
}

}  // namespace detail

Checkpoint decode_weights(const Checkpoint& checkpoint, const Options& options) {
  return detail::decode_found_weights(checkpoint, checkpoint::find_quantized_weights(checkpoint),
                                      options.threads);
}

}  // namespace fp4lab
