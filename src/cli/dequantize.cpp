#include <algorithm>

#include "cli/flags.hpp"
#include "cli/inputs.hpp"
#include "cli/name_filter.hpp"
#include "cli/outputs.hpp"
#include "cli/progress.hpp"
#include "cli/rewrite.hpp"
#include "cli/schemes.hpp"
#include "cli/terminal.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "io/quantized_format.hpp"
#include "io/quantized_reader.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::cli {
namespace {

constexpr Flag kScheme = scheme_flag("The scheme of a file without metadata", Occurs::optional);
constexpr Flag kShape = {"--shape", "ROWSxCOLS",
                         "The original shape, if such a file's codes are flat or padded"};

DumpFormat dump_format(const Arguments& arguments) {
  DumpFormat dump = {.scale_layout = scale_layout(arguments)};
  if (const auto scheme = arguments.one(kScheme)) dump.scheme = single_scheme(*scheme);
  if (std::optional<std::string> text = arguments.one(kShape)) {
    std::replace(text->begin(), text->end(), 'x', ',');
    dump.shape = parse_integers(*text);
    if (!dump.shape || *std::min_element(dump.shape->begin(), dump.shape->end()) < 0) {
      throw InputError("--shape takes sizes such as 64x128, not '" + *arguments.one(kShape) + "'");
    }
  }
  return dump;
}

/// Swizzled scales are flat, and when they need no padding their size is that of linear ones.
bool may_be_swizzled(const Checkpoint& source, const std::string& name,
                     const QuantizedTensor& tensor) {
  const Storage linear = storage_of(tensor.scheme, tensor.shape);
  return linear.scale_bits == 8 && linear.scale_bytes > 0 && !io::read_record(source, name) &&
         source.entry(name + io::kScalesSuffix).shape.size() == 1 &&
         storage_of(tensor.scheme, tensor.shape, ScaleLayout::swizzled_8x4).scale_bytes ==
             linear.scale_bytes;
}

Rewrite plan_output(const Checkpoint& source, const Arguments& arguments, const DumpFormat& dump) {
  const std::vector<std::string> names = quantized_names(source);
  if (names.empty()) {
    throw InputError(source.path().string() +
                     ": there is no quantized tensor: no entry is NAME.codes");
  }
  NameFilter filter(arguments.all(kTensors));
  Rewrite rewrite = {.conversion = {"dequantized", "", ""}};
  std::vector<std::string> notes;
  for (const std::string& name : names) {
    if (!filter.selects(name)) continue;
    const QuantizedTensor tensor = io::describe_quantized(source, name, dump);
    if (!dump.scale_layout && may_be_swizzled(source, name, tensor)) {
      notes.push_back(
          "the scales of '" + name +
          "' are flat, and are read as linear; if a kernel swizzled them, give --scale-layout");
    }
    for (const std::string& part : io::part_names(source, name)) rewrite.replaced.insert(part);
    rewrite.plan.entries.push_back({name, "F32", tensor.shape});
    rewrite.conversion.tensors.push_back({name, tensor.shape, tensor.scheme});
  }
  filter.require_every_pattern_used(std::vector<std::string_view>(names.begin(), names.end()));
  print_notes(notes, "tensors have flat scales");
  return rewrite;
}

void write_values(const Checkpoint& source, const std::vector<report::ConvertedTensor>& tensors,
                  const DumpFormat& dump, int threads, io::SafetensorsWriter& writer) {
  double total = 0;
  for (const auto& tensor : tensors) total += static_cast<double>(io::value_count(tensor.shape));
  Progress progress(total, threads);
  for (const auto& tensor : tensors) {
    const Buffer<float> values =
        dequantize(load_quantized(source, tensor.name, dump),
                   progress.step(tensor.name, io::value_count(tensor.shape)));
    writer.write(tensor.name, std::as_bytes(std::span(values)));
  }
}

int run(const Arguments& arguments) {
  const DumpFormat dump = dump_format(arguments);
  const int threads = thread_count(arguments);
  const Inputs inputs = open_whole(arguments.operands.front());
  Outputs outputs(arguments, inputs.files);
  const Checkpoint& source = inputs.checkpoints.front();

  Rewrite rewrite = plan_output(source, arguments, dump);
  write_rewritten(source, arguments, rewrite, [&](auto& writer) {
    write_values(source, rewrite.conversion.tensors, dump, threads, writer);
  });
  outputs.write(
      [&] { return report::conversion_records(rewrite.conversion); },
      [&](const auto& page) { return report::conversion_text(rewrite.conversion, page); });
  return kSuccess;
}

}  // namespace

Command dequantize_command() {
  return {"dequantize",
          "Read codes and scales back as F32; other entries are copied",
          kInput,
          {kOutput, kScheme, kScaleLayout, kShape, kTensors, kDropOthers, kJson, kCsv, kThreads},
          {"dequantize q.safetensors -o values.safetensors",
           "dequantize dump/ -s nvfp4 --scale-layout 128x4 -o values.safetensors"},
          run};
}

}  // namespace fp4lab::cli
