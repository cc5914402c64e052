#include "fp4lab/check.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/flags.hpp"
#include "cli/groups.hpp"
#include "cli/inputs.hpp"
#include "cli/name_filter.hpp"
#include "cli/outputs.hpp"
#include "cli/parts.hpp"
#include "cli/progress.hpp"
#include "cli/schemes.hpp"
#include "cli/terminal.hpp"
#include "io/context.hpp"
#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"
#include "report/verdicts.hpp"

namespace fp4lab::cli {
namespace {

constexpr Flag kKernelInput = {
    "INPUT", "", "What the kernel was given: a file of tensors, a folder, or raw bytes",
    Occurs::required};
constexpr Flag kDump = {
    "DUMP", "",
    "What it gave: NAME.codes, NAME.scales and NAME.tensor_scale, or NAME as dequantized floats. "
    "By default, INPUT holds these too"};
constexpr Flag kScheme = scheme_flag(
    "What the kernel should do; without it, the scheme is identified", Occurs::optional);
constexpr Flag kCodes = {"--codes", "PART",
                         "The entry or file with the codes, packed or one to a byte"};
constexpr Flag kScales = {"--scales", "PART",
                          "The entry or file with the block scales, flat or padded"};
constexpr Flag kTensorScale = {"--tensor-scale", "PART",
                               "The tensor scale as a multiplier: an entry, a file or a number"};
constexpr Flag kGlobalScale = {"--global-scale", "PART",
                               "The same as a divisor, as vLLM and FlashInfer take it"};
constexpr Flag kAmax = {"--amax", "PART", "The same as the tensor's maximum"};
constexpr Flag kValues = {
    "--values", "PART", "The entry or file with dequantized values, in place of codes and scales"};
constexpr Flag kSupplied = {"--supplied-scale", "",
                            "The tensor scale was an argument of the kernel, so take it as given"};
constexpr Flag kPre = {"--pre", "FUSION",
                       "What the kernel computes first: silu-mul, or silu-mul-interleaved"};
constexpr Flag kUlps = {"--ulps", "N", "How far the values that the kernel saw may be from INPUT"};
constexpr Flag kUlpsOf = {"--ulps-of", "TYPE",
                          "The type that --ulps counts in; by default, INPUT's"};

constexpr std::array kPartFlags = {std::pair("codes", kCodes),
                                   std::pair("scales", kScales),
                                   std::pair("tensor_scale", kTensorScale),
                                   std::pair("global_scale", kGlobalScale),
                                   std::pair("amax", kAmax),
                                   std::pair("values", kValues)};

struct NamedInput {
  std::string name;
  TensorView view;
};

/// A tensor and the start of its parts' names, or the name of its values.
struct Pair {
  const NamedInput* input;
  std::string name;
  bool has_values = false;
};

bool is_part_name(const std::string& name) {
  return std::ranges::any_of(
      std::array{"codes", "scales", "tensor_scale", "amax", "global_scale"},
      [&](const std::string& part) { return name == part || name.ends_with("." + part); });
}

TensorView moved_view(const Part& part, std::optional<int> axis) {
  const TensorView view = part.view();
  return io::with_context(part.origin, [&] { return with_axis_last(view, axis); });
}

std::vector<NamedInput> read_inputs(Parts& input, const Parts& dump, const Arguments& arguments) {
  const std::optional<Groups> groups = read_groups(arguments, input.file());
  std::vector<NamedInput> wholes;
  const std::optional<int> axis = block_axis(arguments);
  for (const Entry& entry : input.file()->entries()) {
    const bool is_dumped =
        dump.file() == input.file() && std::ranges::count(dump.named_entries(), entry.name) > 0;
    if (!io::stored_type(entry.type).dtype || is_dumped || is_part_name(entry.name)) continue;
    wholes.push_back({entry.name, moved_view(input.read(entry.name), axis)});
  }

  NameFilter filter(arguments.all(kTensors));
  std::vector<NamedInput> chosen;
  std::vector<std::string_view> names;
  for (const NamedInput& whole : wholes) {
    names.emplace_back(whole.name);
    if (!groups || (groups->offsets.empty() && whole.view.shape().size() < 3)) {
      if (filter.selects(whole.name)) chosen.push_back(whole);
    } else if (filter.may_select_group_of(whole.name)) {
      const auto views = io::with_context(io::tensor_context(input.source(), whole.name),
                                          [&] { return split_groups(whole.view, *groups); });
      for (std::size_t g = 0; g < views.size(); ++g) {
        if (const std::string name = fmt::format("{}[{}]", whole.name, g); filter.selects(name))
          chosen.push_back({name, views[g]});
      }
    }
  }
  filter.require_every_pattern_used(names);
  if (chosen.empty())
    throw InputError(input.source() +
                     ": there is no F32, BF16, F16 or F64 tensor to check; if integers hold the "
                     "bits of floats, name their type with --dtype");
  return chosen;
}

/// With one tensor on each side, names need not agree.
std::optional<Pair> lone_pair(const NamedInput& input, Parts& dump, bool is_other_file) {
  if (dump.contains("codes")) return Pair{&input, ""};
  if (dump.file() == nullptr) return std::nullopt;
  const std::vector<std::string> names = quantized_names(*dump.file());
  if (names.size() == 1) return Pair{&input, names[0] + "."};
  const std::vector<Entry>& entries = dump.file()->entries();
  if (!is_other_file || entries.size() != 1) return std::nullopt;
  if (io::stored_type(entries[0].type).dtype) return Pair{&input, entries[0].name, true};
  dump.bind("codes", entries[0].name);
  return Pair{&input, ""};
}

std::vector<Pair> pair_up(const std::vector<NamedInput>& inputs, Parts& dump, bool is_other_file) {
  if (dump.is_bound("codes") && dump.is_bound("values"))
    throw InputError("--values stands in place of the codes, so give one of them");
  if (dump.is_bound("codes") || dump.is_bound("values")) {
    if (inputs.size() == 1)
      return {{inputs.data(), dump.is_bound("values") ? "values" : "", dump.is_bound("values")}};
    throw InputError(
        fmt::format("{} tensors are selected for one dump; choose one, as with --tensors '{}'",
                    inputs.size(), inputs[0].name));
  }
  std::vector<Pair> pairs;
  std::vector<std::string> notes;
  for (const NamedInput& input : inputs) {
    if (dump.contains(input.name + io::kCodesSuffix)) {
      pairs.push_back({&input, input.name + "."});
    } else if (is_other_file && dump.contains(input.name)) {
      pairs.push_back({&input, input.name, true});
    } else {
      notes.push_back(fmt::format("the dump has nothing for '{}'", input.name));
    }
  }
  if (pairs.empty() && inputs.size() == 1) {
    if (const std::optional<Pair> pair = lone_pair(inputs[0], dump, is_other_file)) return {*pair};
  }
  if (pairs.empty()) {
    throw InputError(fmt::format(
        "{0}: there is no '{1}.codes'{2}; name the parts with --codes and --scales, or with "
        "--values",
        dump.source(), inputs[0].name, is_other_file ? " and no '" + inputs[0].name + "'" : ""));
  }
  print_notes(notes, "tensors are not in it");
  return pairs;
}

CheckSettings read_settings(const Arguments& arguments) {
  CheckSettings settings = {.supplied_scale = arguments.has(kSupplied)};
  if (const auto scheme = arguments.one(kScheme)) settings.scheme = single_scheme(*scheme);
  if (const auto fusion = choice_value(arguments, kPre, {"silu-mul", "silu-mul-interleaved"})) {
    settings.fusion = *fusion == 0 ? Fusion::silu_mul : Fusion::silu_mul_interleaved;
  }
  if (const auto ulps = arguments.one(kUlps)) {
    settings.uncertainty.ulps = parse_number(*ulps).value_or(-1);
    if (!(settings.uncertainty.ulps >= 0))
      throw InputError(fmt::format("--ulps takes a number from 0 up, not '{}'", *ulps));
  } else if (arguments.has(kUlpsOf)) {
    throw InputError("--ulps-of needs --ulps");
  }
  return settings;
}

/// Raw values are F32 or have the input's 16-bit type, as their size shows.
TensorView read_values(const Part& part, const TensorView& input, Fusion fusion) {
  Shape shape = input.shape();
  if (fusion != Fusion::none && !shape.empty()) shape.back() /= 2;
  const std::int64_t count = io::value_count(shape);
  const DType dtype = std::ssize(part.bytes) == 4 * count ? DType::f32 : input.dtype();
  const TensorView values = part.view(dtype);
  const bool is_flat = values.shape().size() == 1 && values.size() == count;
  return is_flat ? TensorView(values.memory(), values.dtype(), shape) : values;
}

CheckResult check_pair(const Pair& pair, Parts& parts, CheckSettings settings,
                       const Arguments& arguments, const Options& options) {
  const TensorView& input = pair.input->view;
  settings.uncertainty.type = dtype_value(arguments, kUlpsOf).value_or(input.dtype());
  const std::string stem = pair.has_values ? "" : pair.name;
  for (const auto& [name, flag] : kPartFlags) {
    if (!parts.is_bound(stem + name)) parts.bind(stem + name, arguments, flag);
  }
  if (pair.has_values) {
    return check(input,
                 {.tensor_scale = parts.read_floats("tensor_scale"),
                  .amax = parts.read_floats("amax"),
                  .global_scale = parts.read_floats("global_scale"),
                  .values = read_values(parts.read(pair.name), input, settings.fusion)},
                 settings, options);
  }
  std::optional<QuantizedTensor> record;
  if (parts.file() != nullptr && !stem.empty()) {
    io::check_format_version(*parts.file());
    record = io::read_record(*parts.file(), stem.substr(0, stem.size() - 1));
  }
  if (record && !settings.scheme) settings.scheme = record->scheme;
  const ScaleLayout layout =
      scale_layout(arguments).value_or(record ? record->scale_layout : ScaleLayout::linear);
  return check(input, parts.read_dump(stem, input.shape().size(), layout), settings, options);
}

int run(const Arguments& arguments) {
  const CheckSettings settings = read_settings(arguments);
  const std::vector<std::string>& paths = arguments.operands;
  std::vector<std::filesystem::path> files(paths.begin(), paths.end());
  std::deque<Inputs> opened;
  const auto open = [&](const std::string& path, const ReadOptions& options) -> const Checkpoint* {
    const Inputs& inputs = opened.emplace_back(open_whole(path, options));
    files.insert(files.end(), inputs.files.begin(), inputs.files.end());
    return inputs.checkpoints.data();
  };
  std::error_code ignored;
  const bool is_other_file =
      paths.size() > 1 && !std::filesystem::equivalent(paths[0], paths[1], ignored);
  Parts input(open(paths[0], read_options(arguments)));
  Parts dump(!is_other_file ? input.file() : is_raw_file(paths[1]) ? nullptr : open(paths[1], {}));
  if (is_other_file && dump.file() == nullptr && !arguments.has(kCodes) && !arguments.has(kValues))
    dump.bind("codes", paths[1]);
  for (const auto& [name, flag] : kPartFlags) dump.bind(name, arguments, flag);
  files.insert(files.end(), dump.named_files().begin(), dump.named_files().end());
  Outputs outputs(arguments, files);

  const std::vector<NamedInput> inputs = read_inputs(input, dump, arguments);
  const std::vector<Pair> pairs = pair_up(inputs, dump, is_other_file);
  report::Verdicts verdicts = {paths.back()};
  {
    Progress progress(static_cast<double>(pairs.size()), thread_count(arguments));
    for (const Pair& pair : pairs) {
      const NamedInput& tensor = *pair.input;
      CheckResult result = io::with_context(io::tensor_context(paths[0], tensor.name), [&] {
        return check_pair(pair, dump, settings, arguments, progress.step(tensor.name, 1));
      });
      verdicts.tensors.push_back({tensor.name, tensor.view.shape(), std::move(result)});
    }
  }
  outputs.write([&] { return report::verdict_records(verdicts); },
                [&](const auto& page) { return report::verdict_text(verdicts, page); });
  return status_of(verdicts.verdict(), arguments);
}

}  // namespace

Command check_command() {
  return {
      "check",
      "Judge a quantizing kernel's output, and say what is wrong with it",
      kKernelInput,
      {kScheme,   kCodes,    kScales,    kTensorScale, kGlobalScale, kAmax,   kValues, kScaleLayout,
       kSupplied, kRawShape, kDtype,     kBlockAxis,   kPre,         kUlps,   kUlpsOf, kStrict,
       kTensors,  kGroups,   kValidRows, kJson,        kCsv,         kThreads},
      {"check x.safetensors dump.safetensors -s nvfp4",
       "check x.npy --codes q.npy --scales sf.npy --scale-layout 128x4 --global-scale 96 "
       "--supplied-scale",
       "check x.bin --shape 256,512 --dtype bf16 --codes q.bin --scales s.bin -s mxfp4"},
      run,
      kDump};
}

}  // namespace fp4lab::cli
