// A model on a text, which Python runs.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "check/audit/calibration_record.hpp"
#include "check/audit/measures.hpp"
#include "check/audit/originals.hpp"
#include "fp4lab/quantize.hpp"
#include "io/quantized_format.hpp"
#include "io/scheme_json.hpp"
#include "scheme/spec.hpp"
#include "text/numbers.hpp"
#include "workflows/calibration/calibration.hpp"
#include "workflows/calibration/kept_files.hpp"
#include "workflows/calibration/work_folder.hpp"
#include "workflows/export/files.hpp"
#include "workflows/inputs/selection.hpp"
#include "workflows/python_job.hpp"

namespace fp4lab::workflows {
namespace {

std::string model_folder(const Checkpoint& source) {
  const std::filesystem::path folder = folder_of(source);
  if (source.metadata().contains("general.architecture")) {
    throw InputError(source.path().string() +
                     ": `text` needs the model's Hugging Face folder as PATH, and this GGUF file "
                     "as `template`");
  }
  if (!quantized_names(source).empty())
    throw InputError(source.path().string() + ": it is quantized, and `text` needs the original");
  if (std::error_code ignored; !is_regular_file(folder / "config.json", ignored)) {
    throw InputError(source.path().string() +
                     ": `text` needs a model with its config.json; a recording has its own inputs");
  }
  return folder.string();
}

/// It goes through a file, since a model's layers may not fit a command line.
std::string task_text(const PreparedQuantize& job, const QuantizeRequest& request) {
  const CalibrationSettings& settings = request.calibration;
  io::JsonArray layers;
  for (const LayerChoice& choice : job.choices.layers) {
    layers.emplace_back(io::JsonObject{{"entry", choice.entry},
                                       {"weights", choice.weights.name()},
                                       {"activations", io::name_or_null(choice.activations)},
                                       {"scale_group", choice.tensor_scale_group}});
  }
  return io::dump(io::JsonObject{{"layers", std::move(layers)},
                                 {"kv", io::name_or_null(job.choices.kv)},
                                 {"needs_every_range", !request.layout.empty()},
                                 {"method", settings.method.name()},
                                 {"tokens", settings.tokens},
                                 {"window", settings.window},
                                 {"keep_scales", settings.keep_scales},
                                 {"keep_codes", settings.keep_codes}});
}

/// Each expert is calibrated on inputs of its own.
void split_stacks(Selection& selection) {
  for (SelectedEntry& selected : selection.entries) {
    if (selected.groups || selected.entry->shape.size() < 3) continue;
    selected.groups = std::make_shared<const Groups>();
    const Piece whole = std::exchange(selected.pieces, {}).front();
    for (std::size_t g = 0; std::cmp_less(g, whole.shape[0]); ++g) {
      selected.pieces.push_back({fmt::format("{}[{}]", whole.name, g),
                                 Shape(whole.shape.begin() + 1, whole.shape.end()), g});
    }
  }
}

/// Of each tensor that has an original, and of the vectors that stay as they are, since one of
/// those may equal the original of a changed one.
std::vector<ErrorStats> errors_of(const Checkpoint& calibrated, const Checkpoint& source,
                                  const Options& options) {
  namespace audit = checking::audit;
  const audit::Originals originals(calibrated, {}, source, options.threads);
  std::vector<std::string> names = quantized_names(calibrated);
  const std::size_t quantized = names.size();
  for (const Entry& entry : calibrated.entries()) {
    if (originals.find(entry.name) != nullptr) names.push_back(entry.name);
  }
  for (const Entry& entry : source.entries()) {
    if (entry.shape.size() == 1 && !calibrated.contains(entry.name) &&
        originals.find(entry.name) != nullptr)
      names.push_back(entry.name);
  }
  // GGUF stores Gemma's norms with 1 added, so those get a second row.
  const bool adds_one = checkpoint::read_model_files(source.path()).model_type.starts_with("gemma");
  std::vector<ErrorStats> errors(names.size() * (adds_one ? 2 : 1));
  detail::Executor(options).for_each(std::ssize(names), 1 << 20, [&](std::size_t i) {
    const std::string& name = names[i];
    const Entry* entry = originals.find(audit::whole_name(name));
    const StoredTensor stored = originals.checkpoint().read(entry->name);
    TensorView original = stored.view();
    Buffer<float> values;
    if (i < quantized) {
      if (original.shape().size() > 2)
        original = split_groups(original, {}).at(std::stoul(name.substr(name.rfind('[') + 1)));
      original = with_axis_last(original, io::recorded_axis(calibrated, name));
      values = dequantize(load_quantized(calibrated, name), {1});
    } else {
      const StoredTensor changed = (calibrated.contains(name) ? calibrated : source).read(name);
      values = audit::read_rows(changed.view(), {0, original.rows()});
    }
    errors[i] = audit::measure_error(values, 0, original).stats;
    if (!adds_one) return;
    ErrorStats& shifted = errors[names.size() + i] = errors[i];
    if (original.shape().size() != 1) return;
    for (const double gain : audit::read_rows(original, {0, 1})) shifted.signal += 2 * gain + 1;
  });
  return errors;
}

/// The layout would round their block scales again under the largest, and so not keep them.
void require_kept_scales_shared(const KeptFiles& kept, const PreparedQuantize& job) {
  std::map<std::string, std::pair<std::string, std::vector<float>>> firsts;
  for (const LayerChoice& choice : job.choices.layers) {
    if (choice.tensor_scale_group.empty() || !checkpoint::has_static_scale(choice.weights))
      continue;
    const auto parts =
        kept.find(choice.entry, choice.weights, job.source.entry(choice.entry).shape);
    std::vector<float> scale = parts ? parts->tensor_scale : std::vector<float>();
    // Block scales alone go with the weight's own maximum, so they equal no other's.
    if (parts && scale.empty() && !parts->scales.empty()) {
      scale.assign(parts->scales.begin(), parts->scales.end());
      if (choice.weights.spec().block != detail::kTensorBlock) scale = {std::nanf("")};
    }
    const auto [first, is_new] = firsts.try_emplace(choice.tensor_scale_group, choice.layer, scale);
    if (is_new || first->second.second == scale) continue;
    throw InputError(fmt::format(
        "runtimes load '{}' and '{}' under one tensor scale, so the parts to keep must give both "
        "the same. Without `layout`, they are kept as they are",
        first->second.first, choice.layer));
  }
}

}  // namespace

Results write_calibrated_model(PreparedQuantize& job, const QuantizeRequest& request,
                               const Context& context) {
  const CalibrationSettings& settings = request.calibration;
  const ModelOnText source = {model_folder(job.source), settings.text, settings.tokens,
                              settings.window};
  const InputSettings& input = request.input;
  if (input.block_axis || !input.groups.empty() || !input.valid_rows.empty())
    throw InputError(
        "with `text` the model shows each weight's axes, so `block_axis` and `groups` have no use");
  std::set<std::string> entries;
  for (const LayerChoice& choice : job.choices.layers) entries.insert(choice.entry);
  const KeptFiles kept(settings.keep_scales, settings.keep_codes);
  kept.require_among(entries);
  if (!request.layout.empty()) require_kept_scales_shared(kept, job);
  const auto is_static = [](const LayerChoice& each) {
    return each.activations && checkpoint::has_static_scale(*each.activations) &&
           !each.activations->spec().amax;
  };
  if (!chooses_codes(settings) && !job.choices.kv &&
      std::ranges::none_of(job.choices.layers, is_static)) {
    throw InputError(
        "these activations have no static scale to find, so rounding to nearest has no use for "
        "`text`; add `method=gptq`");
  }

  WorkFolder work(request.output, task_text(job, request), calibration_files(settings, job.source));
  const io::Json done = run_in_python(
      context, source, {{"task", work.task().string()}, {"source", job.source.path().string()}});
  context.note(fmt::format("calibrated with {} on {} of {}", settings.method.name(),
                           text::counted(io::member_as<std::int64_t>(done, "tokens"), "token"),
                           settings.text));
  std::optional<Checkpoint> calibrated;
  if (work.finished_files() > 0) calibrated.emplace(work.path());
  if (calibrated && chooses_codes(settings)) {
    if (job.selection != nullptr) split_stacks(*job.selection);
    job.choices.metadata[checking::audit::kCalibrationKey] = checking::audit::calibration_record(
        settings.method.name(), errors_of(*calibrated, job.source, context.cpu_options()));
  }
  Results results = job.write(job.choices, calibrated);
  work.discard();
  return results;
}

}  // namespace fp4lab::workflows
