#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <unordered_set>

#include "check/audit/faults.hpp"
#include "checkpoint/provenance.hpp"
#include "checkpoint/scale_entries.hpp"
#include "checkpoint/weights.hpp"
#include "fp4lab/audit.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "io/authorship.hpp"
#include "io/quantized_format.hpp"
#include "numeric/float_mode.hpp"
#include "scheme/extended.hpp"
#include "scheme/spec.hpp"
#include "tensor/access.hpp"
#include "text/numbers.hpp"

namespace fp4lab {
namespace checking::audit {
namespace {

/// Where it is stored as the published layouts are, its scales get the same checks.
std::optional<Weight> as_packed(const std::string& name, const QuantizedTensor& tensor) {
  const detail::SchemeSpec& spec = tensor.scheme.spec();
  const bool is_nvfp4 = spec.scale == numeric::kE4M3 && spec.global != detail::GlobalScale::row;
  const bool is_mxfp4 = spec.scale == numeric::kE8M0 && spec.global == detail::GlobalScale::none;
  const checkpoint::WeightFormat* format = is_nvfp4 ? &checkpoint::kNvfp4 : &checkpoint::kMxfp4;
  const Index block = format->widths[0];
  if (!(is_nvfp4 || is_mxfp4) || detail::is_extended(spec) || spec.element != numeric::kE2M1 ||
      spec.block != detail::BlockShape{1, block} || spec.rht != 0 || spec.transposed ||
      tensor.scale_layout != ScaleLayout::linear || tensor.shape.empty() ||
      tensor.shape.back() % block != 0) {
    return std::nullopt;
  }
  const Extent values = detail::folded(tensor.shape);
  const checkpoint::Suffixes& suffixes = kOwnLayout->suffixes;
  return Weight{.name = name,
                .layout = kOwnLayout,
                .format = format,
                .shape = {values.rows, values.cols},
                .geometry = {.values = values,
                             .block = {1, block},
                             .code_bytes = {values.rows, values.cols / 2},
                             .scales = {values.rows, values.cols / block}},
                .codes = name + std::string(suffixes.codes),
                .scales = name + std::string(suffixes.scales),
                .tensor_scale = {
                    tensor.tensor_scale.empty() ? "" : name + std::string(suffixes.tensor_scale)}};
}

bool has_same_bits(const QuantizedTensor& a, const QuantizedTensor& b) {
  return a.codes == b.codes && a.scales == b.scales && a.tensor_scale == b.tensor_scale &&
         a.amax == b.amax && a.global_scale == b.global_scale;
}

/// The scheme is recorded, so the original must give the same bits.
Comparison compare_own(const QuantizedTensor& stored, std::span<const float> values,
                       const TensorView& original, const CalibrationRecord& calibration,
                       const Options& options) {
  QuantizedTensor again = quantize(original, stored.scheme, options);
  set_scale_layout(again, stored.scale_layout);
  const ErrorStats plain = analyze(original, stored.scheme, options);
  if (has_same_bits(again, stored)) {
    if (const auto lost = calibration.lost_change(plain))
      return {Verdict::fault, {*lost}, {}, plain};
    return {Verdict::exact, {}, {stored.scheme}, plain};
  }
  const TrueError error = measure_error(values, plain.stored_bits, original);
  if (error.is_lossless) return {.error = error.stats};
  if (const auto finding = calibration.find(error.stats))
    return {Verdict::close, {*finding}, {}, error.stats};
  if (detail::is_extended(stored.scheme.spec())) {
    const Finding finding = {"unexplained",
                             "Quantizing the original under its scheme gives other bits."};
    return from_check({.verdict = Verdict::fault, .scheme = stored.scheme, .findings = {finding}},
                      error.stats, plain.sqnr_db());
  }
  return from_check(check(original, dump_of(stored), {.scheme = stored.scheme}, options),
                    error.stats, plain.sqnr_db());
}

void compare_own(const std::string& name, const QuantizedTensor& stored,
                 std::span<const float> values, const Inputs& inputs, AuditedTensor& tensor) {
  const Originals& originals = inputs.reference->originals;
  const bool is_group = originals.find(name) == nullptr;
  const Entry* entry = originals.find(is_group ? whole_name(name) : name);
  if (entry == nullptr) return add_finding(tensor, not_in_original(), Verdict::unchecked);
  const StoredTensor before = originals.checkpoint().read(entry->name);
  TensorView view = before.view();
  if (is_group) {
    const auto group = std::strtoll(&name[name.rfind('[') + 1], nullptr, 10);
    if (view.shape().size() < 3 || group < 0 || group >= view.shape()[0] ||
        io::value_count(stored.shape) * view.shape()[0] != view.size()) {
      return add_finding(tensor,
                         Finding{"not-in-original",
                                 "The file does not say which rows of the original this group is."},
                         Verdict::unchecked);
    }
    view = split_groups(view, {})[group];
  }
  // The first release did not record the axis, so for a square its values have to show it.
  if (view.shape().size() >= 2 && detail::transposed(view).shape() == tensor.shape) {
    const auto error = [&](const TensorView& each) {
      return measure_error(values, 0, each).stats.squared_error;
    };
    if (view.shape() != tensor.shape || (!inputs.checkpoint.metadata().contains(io::kHistoryKey) &&
                                         !io::recorded_axis(inputs.checkpoint, name) &&
                                         error(detail::transposed(view)) < error(view)))
      view = detail::transposed(view);
  }
  if (view.shape() != tensor.shape)
    return add_finding(tensor, other_shape(tensor.shape, view.shape()));
  if (const std::optional<int> axis = io::recorded_axis(inputs.checkpoint, name)) {
    view = TensorView(view.memory(), view.dtype(), stored.shape,
                      detail::moved_last(view.strides(), *axis), view.offset());
  }
  add_comparison(tensor, compare_own(stored, values, view, inputs.reference->calibration,
                                     inputs.executor.options()));
}

/// Runs the checks of the layout and of each matrix, and returns the counts of the whole weight.
ScaleCounts audit_values(const Inputs& inputs, const Faults& faults, Weight weight,
                         AuditedTensor& tensor) {
  const bool compares = inputs.reference && weight.layout != kOwnLayout;
  const Entry* entry = compares ? inputs.reference->originals.find(weight.name) : nullptr;
  if (compares && entry == nullptr) add_finding(tensor, not_in_original(), Verdict::unchecked);
  if (entry != nullptr && entry->shape.size() == 2 &&
      checkpoint::may_be_padded_from(weight, {entry->shape[0], entry->shape[1]})) {
    checkpoint::crop(weight, {entry->shape[0], entry->shape[1]});
  }
  const WeightReader reader(inputs.checkpoint, weight);
  if (reader.weight().has_other_order()) tensor.layout += "-128x4";
  for (const auto& run : faults.layouts) run(reader, tensor);
  std::optional<StoredTensor> stored;
  std::optional<std::vector<TensorView>> originals;
  if (entry != nullptr && !reader.matrices().empty()) {
    stored = inputs.reference->originals.checkpoint().read(entry->name);
    originals = original_matrices(reader, stored->view(), inputs.executor);
    if (!originals) add_finding(tensor, other_shape(weight.shape, entry->shape));
  }
  ScaleCounts whole;
  for (std::size_t i = 0; i < reader.matrices().size(); ++i) {
    const RowRange rows = reader.matrices()[i];
    const WeightMatrix matrix = {inputs, reader, rows, count_scales(reader, rows, inputs.executor),
                                 originals ? &(*originals)[i] : nullptr};
    whole += matrix.counts;
    AuditedTensor own = {.error = tensor.error, .matches = tensor.matches};
    for (const auto& run : faults.matrices) run(matrix, own);
    for (Finding& finding : own.findings) {
      if (weight.shape.size() >= 3) finding.message.insert(0, fmt::format("Expert {}: ", i));
      add_finding(tensor, std::move(finding), own.verdict);
    }
    tensor.verdict = std::max(tensor.verdict, own.verdict);
    tensor.error = own.error;
    tensor.matches = std::move(own.matches);
  }
  return whole;
}

/// Adds to `tensor`, which has the weight's name, shape and layout.
void audit_weight(const Inputs& inputs, const Faults& faults, const Weight& weight,
                  AuditedTensor& tensor) {
  add_finding(tensor, weight.defect,
              weight.format == &checkpoint::kOtherIntegers ? Verdict::unchecked : Verdict::fault);
  const ScaleCounts stats =
      weight.defect ? ScaleCounts{} : audit_values(inputs, faults, weight, tensor);
  if (stats.could_saturate > 0) tensor.saturated_share = stats.saturated_share();
  for (const auto& run : faults.weights) run(weight, stats, tensor);
}

/// A tensor that fp4lab quantized, under any scheme.
AuditedTensor audit_own_tensor(const Inputs& inputs, const Faults& faults,
                               const std::string& name) {
  const QuantizedTensor stored = load_quantized(inputs.checkpoint, name);
  const std::string scheme = stored.scheme.name();
  AuditedTensor tensor = {
      name, io::restored_shape(stored.shape, io::recorded_axis(inputs.checkpoint, name)),
      std::string(kOwnLayout->name), scheme.substr(0, scheme.find(':'))};
  if (const std::optional<Weight> packed = as_packed(name, stored)) {
    audit_weight(inputs, faults, *packed, tensor);
  }
  const Buffer<float> values = dequantize(stored, inputs.executor.options());
  if (const auto count =
          std::ranges::count_if(values, [](float value) { return !std::isfinite(value); });
      count > 0) {
    add_finding(tensor,
                Finding{"non-finite",
                        fmt::format("It has {}.", text::counted(count, "NaN or infinite value")),
                        "Look for them in the original."});
  }
  if (inputs.reference) {
    compare_own(name, stored, values, inputs, tensor);
  } else if (!values.empty() && std::ranges::count(values, 0.0F) == std::ssize(values)) {
    add_finding(tensor, all_zero(), Verdict::unchecked);
  }
  return tensor;
}

AuditedTensor audit_entry(const Inputs& inputs, const Faults& faults, const Entry& entry,
                          Role role) {
  AuditedTensor tensor = {entry.name, entry.shape};
  if (checkpoint::is_scale_entry(inputs.checkpoint, entry)) role = Role::scale;
  std::optional<StoredTensor> stored;
  if (io::stored_type(entry.type).dtype) stored = inputs.checkpoint.read(entry.name);
  const std::optional<TensorView> floats = stored ? std::optional(stored->view()) : std::nullopt;
  for (const auto& run : faults.entries)
    run({inputs, entry, role, floats ? &*floats : nullptr}, tensor);
  return tensor;
}

/// Those whose scheme is recorded. A dump's codes are in no layout that we know.
std::vector<std::string> own_names(const Checkpoint& checkpoint) {
  std::vector<std::string> names = quantized_names(checkpoint);
  std::erase_if(names, [&](const std::string& name) { return !io::read_record(checkpoint, name); });
  return names;
}

void require_something_to_audit(const Inputs& inputs,
                                const std::vector<checkpoint::TensorRole>& roles) {
  std::vector<std::string> names = inputs.own;
  for (const Weight& weight : inputs.weights) names.push_back(weight.name);
  const std::vector<Entry>& entries = inputs.checkpoint.entries();
  const auto has_codes = [&](const Entry& entry) {
    return may_hold_codes(entry, roles[&entry - entries.data()].role);
  };
  if (names.empty() && std::ranges::none_of(entries, has_codes)) {
    throw InputError(inputs.checkpoint.path().string() + ": there is no quantized weight to audit");
  }
  if (!inputs.reference || names.empty()) return;
  const Originals& originals = inputs.reference->originals;
  const auto is_there = [&](const std::string& name) {
    return originals.find(name) != nullptr || originals.find(whole_name(name)) != nullptr;
  };
  if (std::ranges::any_of(names, is_there)) return;
  const bool is_gguf =
      !inputs.weights.empty() && inputs.weights[0].layout == checkpoint::kGgufLayout;
  throw InputError(
      fmt::format("{}: it has none of the quantized weights, such as '{}', as floats{}",
                  originals.checkpoint().path().string(), names[0],
                  is_gguf ? "; give the model's BF16 GGUF file" : ""));
}

/// Whether the original has some of its values only as codes.
bool has_quantized_original(const Inputs& inputs) {
  if (!inputs.reference) return false;
  const Checkpoint& stored = *inputs.settings.original;
  const auto is_decoded = [&](const Entry& entry) {
    return !stored.contains(entry.name) || stored.entry(entry.name).type != entry.type;
  };
  return std::ranges::any_of(inputs.reference->originals.checkpoint().entries(), is_decoded);
}

/// Any weight agrees with its own decoded values, however damaged it is.
void require_other_original(const Inputs& inputs) {
  const std::filesystem::path& path = inputs.checkpoint.path();
  std::error_code ignored;
  if (std::filesystem::equivalent(path, inputs.settings.original->path(), ignored)) {
    throw InputError(path.string() +
                     ": it cannot be its own original; give the model before it was quantized");
  }
}

bool lacks_config(const Inputs& inputs) {
  const ModelFiles& files = inputs.files;
  const auto needs_it = [](const Weight& weight) { return !weight.layout->methods.empty(); };
  return !files.has_config && files.quantization.empty() && files.unreadable.empty() &&
         std::ranges::any_of(inputs.weights, needs_it);
}

double work_of(const Entry& entry) {
  return 1 + static_cast<double>(io::value_count(entry.shape));
}

/// `executor` gets the progress, between the tensors.
AuditResult audit_all(const Inputs& inputs, const detail::Executor& executor) {
  const Checkpoint& checkpoint = inputs.checkpoint;
  const auto roles = checkpoint::tensor_roles(checkpoint.entries(), inputs.files);
  require_something_to_audit(inputs, roles);
  const Faults faults = known_faults(inputs);
  const auto selects = [&](const std::string& name) {
    return !inputs.settings.filter || inputs.settings.filter(name);
  };
  double total = 0;
  double done = 0;
  for (const Entry& entry : checkpoint.entries()) total += selects(entry.name) ? work_of(entry) : 0;

  AuditResult result;
  if (has_quantized_original(inputs)) {
    require_other_original(inputs);
    result.notes.emplace_back("the original is quantized too, so errors that it has are not seen");
  }
  std::unordered_set<std::string> seen;
  bool is_any_selected = false;
  const auto visit = [&](const std::string& name, const std::vector<std::string>& parts,
                         const std::function<AuditedTensor()>& examine) {
    seen.insert(parts.begin(), parts.end());
    if (!selects(name)) return;
    is_any_selected = true;
    AuditedTensor tensor = examine();
    if (tensor.verdict == Verdict::fault) tensor.matches.clear();
    result.verdict = std::max(result.verdict, tensor.verdict);
    // An entry that is not quantized is listed only if there is something to say of it.
    if (!tensor.layout.empty() || !tensor.findings.empty())
      result.tensors.push_back(std::move(tensor));
    for (const std::string& part : parts) done += work_of(checkpoint.entry(part));
    executor.report(done / std::max({total, done, 1.0}));
  };
  for (const Weight& weight : inputs.weights) {
    seen.insert(weight.input_scale.name);
    visit(weight.name, weight.parts(), [&] {
      AuditedTensor tensor = {weight.name, weight.shape, std::string(weight.layout->name),
                              std::string(weight.format->name)};
      audit_weight(inputs, faults, weight, tensor);
      return tensor;
    });
  }
  for (const std::string& name : inputs.own)
    visit(name, io::part_names(checkpoint, name),
          [&] { return audit_own_tensor(inputs, faults, name); });
  for (std::size_t i = 0; i < roles.size(); ++i) {
    const Entry& entry = checkpoint.entries()[i];
    if (seen.contains(entry.name)) continue;
    visit(entry.name, {entry.name},
          [&] { return audit_entry(inputs, faults, entry, roles[i].role); });
  }
  for (const auto find : faults.missing) {
    for (const AuditedTensor& tensor : find(inputs)) visit(tensor.name, {}, [&] { return tensor; });
  }
  if (!is_any_selected)
    throw InputError(checkpoint.path().string() + ": no tensor is selected to audit");
  if (lacks_config(inputs)) result.notes.emplace_back("no config.json goes with it");
  executor.finish();
  return result;
}

}  // namespace
}  // namespace checking::audit

AuditResult audit(const Checkpoint& checkpoint, const AuditSettings& settings,
                  const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  if (!(settings.max_saturated >= 0 && settings.max_saturated <= 1)) {
    throw InputError(fmt::format("the share of saturated scales is from 0 to 1, and cannot be {}",
                                 settings.max_saturated));
  }
  const Options quiet = {options.threads};
  const detail::Executor executor(quiet);
  checking::audit::Inputs inputs = {checkpoint,
                                    settings,
                                    executor,
                                    checkpoint::find_quantized_weights(checkpoint),
                                    checking::audit::own_names(checkpoint),
                                    checkpoint::read_model_files(checkpoint.path())};
  if (settings.original) {
    const checkpoint::Provenance provenance = checkpoint::read_provenance(checkpoint);
    inputs.files.methods.error_feedback |= provenance.has_given_codes;
    inputs.files.methods.searched_scales |= provenance.has_given_codes;
    inputs.reference = std::make_unique<checking::audit::Reference>(
        checking::audit::Originals(checkpoint, inputs.weights, *settings.original, options.threads),
        inputs.files.methods,
        checking::audit::Replay(provenance.schemes, inputs.weights, *settings.original),
        checking::audit::CalibrationRecord(checkpoint, *settings.original));
  }
  return checking::audit::audit_all(inputs, detail::Executor(options));
}

}  // namespace fp4lab
