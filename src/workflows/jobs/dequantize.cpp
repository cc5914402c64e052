#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "checkpoint/reader.hpp"
#include "cpu/quantize/simd/kernels.hpp"
#include "fp4lab/error.hpp"
#include "io/dequantized_reader.hpp"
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

/// Values that follow one another in a tensor.
struct Stretch {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Each thread decodes a piece and writes it while it is in the cache, so no tensor is held whole.
template <class Place, class Decode>
void write_pieces(const report::ConvertedTensor& tensor, std::int64_t pieces, const Place& place,
                  const Decode& decode, const Options& options, io::SafetensorsWriter& writer) {
  constexpr std::int64_t kBytes = sizeof(float);
  const auto write = writer.append_in_parts(tensor.name, io::value_count(tensor.shape) * kBytes);
  if (pieces == 0) return;
  const detail::Executor executor(options);
  executor.run(pieces, place(0).count, [&](detail::Items& items) {
    Buffer<float> values;
    for (std::int64_t piece = items.take(); piece >= 0; piece = items.take()) {
      const Stretch stretch = place(piece);
      values.resize(stretch.count);
      decode(piece, std::span(values));
      write(stretch.first * kBytes, std::as_bytes(std::span(values)));
    }
  });
  executor.finish();
}

void write_own(const report::ConvertedTensor& tensor, const io::DequantizedReader& reader,
               const Options& options, io::SafetensorsWriter& writer) {
  const detail::TileGrid& grid = reader.pieces();
  const auto place = [&](std::int64_t piece) {
    const detail::Rect rect = grid.rect(piece);
    return Stretch{rect.row * grid.area.cols + rect.col, rect.rows * rect.cols};
  };
  const auto decode = [&](std::int64_t piece, std::span<float> values) {
    reader.decode(grid.rect(piece), values);
  };
  write_pieces(tensor, grid.count(), place, decode, options, writer);
}

/// Returns how many values are not finite.
std::int64_t write_packed(const report::ConvertedTensor& tensor,
                          const checkpoint::WeightReader& reader, const Options& options,
                          io::SafetensorsWriter& writer) {
  const std::vector<checkpoint::RowRange> pieces = detail::model_pieces(reader);
  const auto place = [&](std::int64_t piece) {
    return Stretch{pieces[piece].first * reader.cols(), pieces[piece].count * reader.cols()};
  };
  std::atomic<std::int64_t> non_finite = 0;
  const auto decode = [&](std::int64_t piece, std::span<float> values) {
    detail::decode_piece(reader, pieces[piece], values);
    const detail::simd::Lines all = {std::as_bytes(values).data(), 1,
                                     std::ssize(std::as_bytes(values))};
    if (detail::simd::largest_stored_bits(all, DType::f32) < numeric::kExponentMask) return;
    non_finite += std::ranges::count_if(values, [](float value) { return !std::isfinite(value); });
  };
  write_pieces(tensor, std::ssize(pieces), place, decode, options, writer);
  return non_finite;
}

/// Returns a note for each weight with values that are not finite.
std::vector<std::string> write_values(const Checkpoint& source, const Chosen& chosen,
                                      const report::Conversion& planned, Progress progress,
                                      io::SafetensorsWriter& writer) {
  // `plan_output` lists our own tensors first.
  auto tensor = planned.tensors.begin();
  for (const io::Described& described : chosen.described) {
    const Options options = progress.step(tensor->name, io::value_count(tensor->shape));
    write_own(*tensor, {source, tensor->name, described, options}, options, writer);
    ++tensor;
  }
  std::vector<std::string> notes;
  for (const checkpoint::Weight& weight : chosen.packed) {
    const Options options = progress.step(weight.name, io::value_count(weight.shape));
    const std::int64_t non_finite = write_packed(*tensor++, {source, weight}, options, writer);
    if (non_finite == 0) continue;
    notes.push_back(fmt::format("'{}' has {}; 'audit' says why", weight.name,
                                text::counted(non_finite, "NaN or infinite value")));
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
    context.notes(write_values(source, chosen, rewrite.conversion, progress, writer),
                  "weights have such values");
  });
  return context.finish(Status::ok, std::move(rewrite.conversion));
}
