#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "checkpoint/reader.hpp"
#include "cpu/quantize/simd/kernels.hpp"
#include "fp4lab/error.hpp"
#include "io/dequantized_reader.hpp"
#include "io/piece_writer.hpp"
#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"
#include "text/numbers.hpp"
#include "workflows/dumps/parts.hpp"
#include "workflows/inputs/inputs.hpp"
#include "workflows/inputs/name_filter.hpp"
#include "workflows/rewrite.hpp"
#include "workflows/settings/settings.hpp"

namespace fp4lab::workflows {
namespace {

std::optional<float> stated_tensor_scale(const Checkpoint& source, const std::string& stated,
                                         const Log& log) {
  if (stated.empty()) return std::nullopt;
  Parts parts(&source, log);
  parts.bind(PartSources{{"tensor_scale", stated}});
  const std::vector<float> values = parts.read_floats("tensor_scale");
  if (values.size() == 1) return values.front();
  throw InputError(fmt::format("`tensor_scale` takes one value, not {}", values.size()));
}

/// Swizzled scales are flat, and when they need no padding their size is that of linear ones.
bool may_be_swizzled(const Checkpoint& source, const std::string& name,
                     const QuantizedTensor& tensor) {
  const Storage linear = storage_of(tensor.scheme, tensor.shape);
  return linear.scale_bits == 8 && linear.scale_bytes > 0 &&
         source.entry(name + io::kScalesSuffix).shape.size() == 1 &&
         !io::read_record(source, name) &&
         storage_of(tensor.scheme, tensor.shape, ScaleLayout::swizzled_8x4).scale_bytes ==
             linear.scale_bytes;
}

/// What is converted: our own tensors, and other libraries' weights.
struct Chosen {
  std::vector<std::string> own;
  std::vector<checkpoint::Weight> packed;
  std::vector<io::Described> described{};  // for each of `own`, once the output is planned
};

Chosen choose(const Checkpoint& source, const DequantizeRequest& request) {
  Chosen chosen = {quantized_names(source), checkpoint::find_quantized_weights(source)};
  std::vector<std::string> names = chosen.own;
  for (const checkpoint::Weight& weight : chosen.packed) names.push_back(weight.name);
  if (names.empty()) {
    throw InputError(source.path().string() +
                     ": there is no quantized tensor: no entry is NAME.codes, and none is a weight "
                     "in a layout that fp4lab knows");
  }
  const char* idle = request.scheme                  ? "scheme"
                     : request.scale_layout          ? "scale_layout"
                     : request.shape                 ? "shape"
                     : !request.tensor_scale.empty() ? "tensor_scale"
                                                     : nullptr;
  if (idle != nullptr && chosen.own.empty()) {
    throw InputError(fmt::format("{}: its layout says how to decode it, so `{}` has no use",
                                 source.path().string(), idle));
  }
  NameFilter filter(request.tensors);
  std::erase_if(chosen.own, [&](const std::string& name) { return !filter.selects(name); });
  std::erase_if(chosen.packed, [&](const auto& weight) { return !filter.selects(weight.name); });
  filter.require_every_pattern_used(std::vector<std::string_view>(names.begin(), names.end()));
  return chosen;
}

Rewrite plan_output(const Checkpoint& source, Chosen& chosen, const LoadSettings& dump,
                    const Context& context) {
  Rewrite rewrite = {.conversion = {"dequantized", "", ""}};
  const auto add = [&](const report::ConvertedTensor& tensor,
                       const std::vector<std::string>& parts) {
    rewrite.replaced.insert(parts.begin(), parts.end());
    rewrite.plan.entries.push_back({tensor.name, "F32", tensor.shape});
    rewrite.conversion.tensors.push_back(tensor);
  };
  std::vector<std::string> notes;
  chosen.described.reserve(chosen.own.size());
  for (const std::string& name : chosen.own) {
    const io::Described& described =
        chosen.described.emplace_back(io::Described::of(source, name, dump));
    const QuantizedTensor& tensor = described.tensor;
    if (!dump.scale_layout && may_be_swizzled(source, name, tensor)) {
      notes.push_back(
          "the scales of '" + name +
          "' are flat, and are read as linear; if a kernel swizzled them, give `scale_layout`");
    }
    const bool lacks_scale = io::lacks_tensor_scale(source, name, tensor.scheme);
    if (dump.tensor_scale && !lacks_scale) {
      throw InputError(fmt::format(
          "'{}' has its own tensor scale or needs none, so `tensor_scale` has no use", name));
    }
    if (!dump.tensor_scale && lacks_scale)
      notes.push_back("'" + name + "' has no tensor scale, so that is 1");
    add({name, described.shape(), tensor.scheme}, io::part_names(source, name));
  }
  for (const checkpoint::Weight& weight : chosen.packed) {
    checkpoint::require_decodable(source, weight);
    add({weight.name, weight.shape, checkpoint::scheme_of(weight)}, weight.parts());
  }
  context.notes(notes, "notes on the scales");
  return rewrite;
}

using EntryParts = io::SafetensorsWriter::Parts;
constexpr std::int64_t kValueBytes = sizeof(float);

/// Values that follow one another in a tensor.
struct Stretch {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Each thread decodes a piece and writes it while it is in the cache, so no tensor is held whole.
template <class Place, class Decode>
void write_pieces(std::int64_t pieces, const Place& place, const Decode& decode,
                  const Options& options, const EntryParts& entry) {
  if (pieces == 0) return;
  detail::Executor(options).run(pieces, place(0).count, [&](detail::Items& items) {
    io::PieceWriter writer(entry);
    for (std::int64_t piece = items.take(); piece >= 0; piece = items.take()) {
      const Stretch stretch = place(piece);
      writer.write(stretch.first, stretch.count,
                   [&](std::span<float> values) { decode(piece, values); });
    }
    writer.flush();
  });
}

void write_own(const io::DequantizedReader& reader, const Options& options,
               const EntryParts& entry) {
  const detail::TileGrid& grid = reader.pieces();
  const auto place = [&](std::int64_t piece) {
    const detail::Rect rect = grid.rect(piece);
    return Stretch{rect.row * grid.area.cols + rect.col, rect.rows * rect.cols};
  };
  const auto decode = [&](std::int64_t piece, std::span<float> values) {
    reader.decode(grid.rect(piece), values);
  };
  write_pieces(grid.count(), place, decode, options, entry);
}

/// Returns how many values are not finite.
std::int64_t write_packed(const checkpoint::WeightReader& reader, const Options& options,
                          const EntryParts& entry) {
  const std::vector<checkpoint::RowRange> pieces = detail::model_pieces(reader);
  const auto place = [&](std::int64_t piece) {
    return Stretch{pieces[piece].first * reader.cols(), pieces[piece].count * reader.cols()};
  };
  std::atomic<std::int64_t> non_finite = 0;
  const auto decode = [&](std::int64_t piece, std::span<float> values) {
    detail::decode_piece(reader, pieces[piece], values);
    const detail::simd::Lines all = {std::as_bytes(values).data(), 1,
                                     std::ssize(values) * kValueBytes};
    if (detail::simd::largest_stored_bits(all, DType::f32) < numeric::kExponentMask) return;
    non_finite += std::ranges::count_if(values, [](float value) { return !std::isfinite(value); });
  };
  write_pieces(std::ssize(pieces), place, decode, options, entry);
  return non_finite;
}

/// Threads share the pieces of a large tensor. Small ones would have them start and stop too often,
/// so each thread takes whole ones from a group. This says how many of `tensors` come next.
std::size_t next_group(std::span<const report::ConvertedTensor> tensors, const Device& device) {
  constexpr std::int64_t kMostValues = 1 << 22;
  constexpr std::size_t kMostTensors = 1 << 10;
  if (device != Device()) return 1;
  std::size_t count = 0;
  while (count < std::min(tensors.size(), kMostTensors) &&
         io::value_count(tensors[count].shape) <= kMostValues)
    ++count;
  return std::max<std::size_t>(count, 1);
}

/// Returns a note for each weight with values that are not finite.
std::vector<std::string> write_values(const Checkpoint& source, const Chosen& chosen,
                                      std::span<const report::ConvertedTensor> tensors,
                                      const Device& device, Progress progress,
                                      io::SafetensorsWriter& writer) {
  std::vector<std::int64_t> non_finite(tensors.size());
  const auto write_tensor = [&](std::size_t i, const Options& options, const EntryParts& entry) {
    // `plan_output` lists our own tensors first.
    if (i < chosen.own.size())
      return write_own({source, chosen.own[i], chosen.described[i], options}, options, entry);
    non_finite[i] = write_packed({source, chosen.packed[i - chosen.own.size()]}, options, entry);
  };
  for (std::size_t first = 0, count = 0; first < tensors.size(); first += count) {
    count = next_group(tensors.subspan(first), device);
    std::vector<EntryParts> entries;
    std::int64_t values = 0;
    for (const report::ConvertedTensor& tensor : tensors.subspan(first, count)) {
      const std::int64_t size = io::value_count(tensor.shape);
      entries.push_back(writer.append_in_parts(tensor.name, size * kValueBytes));
      values += size;
    }
    const Options options = progress.step(tensors[first].name, values);
    const detail::Executor executor(options);
    if (count == 1) {
      write_tensor(first, options, entries.front());
    } else {
      executor.for_each(std::ssize(entries), values / std::ssize(entries) + 1, [&](std::int64_t i) {
        write_tensor(first + i, {.threads = 1}, entries[i]);
      });
    }
    executor.finish();
  }
  std::vector<std::string> notes;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (non_finite[i] == 0) continue;
    notes.push_back(fmt::format("'{}' has {}; 'audit' says why", tensors[i].name,
                                text::counted(non_finite[i], "NaN or infinite value")));
  }
  return notes;
}

}  // namespace

Settings settings_of(DequantizeRequest& request, RunOptions& run) {
  return {setting::path(request.path),
          setting::output(request.output),
          {"scheme", "SCHEME", "The scheme of a file without metadata",
           into(request.scheme, as_scheme)},
          setting::scale_layout(request.scale_layout),
          {"shape", "SIZES",
           "The original shape, as in 128,256, if such a file's codes are flat or padded",
           into(request.shape, as_shape)},
          {"tensor_scale", "PART",
           "The multiplier, if such a file has no NAME.tensor_scale: an entry, a file or a number",
           into(request.tensor_scale, as_text)},
          setting::tensors(request.tensors),
          setting::drop_others(request.drop_others),
          setting::threads(run),
          setting::device(run)};
}

}  // namespace fp4lab::workflows

fp4lab::Results fp4lab::run(const DequantizeRequest& request, const RunOptions& options) {
  using namespace workflows;
  Context context("dequantize", options);
  const io::TensorOutput output = context.tensor_output(request.path, request.output);
  Inputs inputs = open_model(request.path, {.left_out = earlier_output(output)}, context);
  inputs.files.emplace_back(request.tensor_scale);
  context.outputs.open({inputs.files, nullptr, request.output});
  const Checkpoint& source = inputs.checkpoints.front();
  const LoadSettings dump = {request.scheme, request.scale_layout, request.shape,
                             stated_tensor_scale(source, request.tensor_scale, context)};

  Chosen chosen = choose(source, request);
  if (context.run().device != Device() && !chosen.packed.empty()) {
    throw InputError(fmt::format(
        "'{}' is in another library's layout, which the GPU kernels lack; use the device cpu",
        chosen.packed.front().name));
  }
  Rewrite rewrite = plan_output(source, chosen, dump, context);
  double total = 0;
  for (const Entry& entry : rewrite.plan.entries) {
    total += static_cast<double>(io::value_count(entry.shape));
  }
  write_rewritten(source, output, request.drop_others, rewrite, context, [&](auto& writer) {
    const Progress progress(context, total, context.options());
    context.notes(write_values(source, chosen, rewrite.conversion.tensors, context.run().device,
                               progress, writer),
                  "weights have such values");
  });
  return context.finish(Status::ok, std::move(rewrite.conversion));
}
