#include "fp4lab/audit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "check/audit/config.hpp"
#include "check/audit/levels.hpp"
#include "check/audit/original.hpp"
#include "check/audit/scales.hpp"
#include "io/context.hpp"
#include "io/floats.hpp"
#include "io/packed/scale_entries.hpp"
#include "io/quantized_format.hpp"
#include "io/quantized_reader.hpp"
#include "io/stored_type.hpp"
#include "numeric/float_mode.hpp"
#include "scheme/spec.hpp"
#include "text/numbers.hpp"

namespace fp4lab {
namespace auditing {
namespace {

/// One finding for each id: experts tend to share a fault.
void add_finding(AuditedTensor& tensor, std::optional<Finding> finding,
                 Verdict verdict = Verdict::fault) {
  if (!finding) return;
  tensor.verdict = std::max(tensor.verdict, verdict);
  if (std::ranges::count(tensor.findings, finding->id, &Finding::id) > 0) return;
  tensor.findings.push_back(std::move(*finding));
}

/// Our own tensors, where they are stored as the published layouts are.
std::optional<io::PackedWeight> as_packed(const Checkpoint& checkpoint, const std::string& name) {
  if (!io::read_record(checkpoint, name)) return std::nullopt;
  const QuantizedTensor tensor = io::describe_quantized(checkpoint, name, {});
  const detail::SchemeSpec& spec = tensor.scheme.spec();
  const bool is_nvfp4 = spec.scale == numeric::kE4M3 && spec.global != detail::GlobalScale::row;
  const bool is_mxfp4 = spec.scale == numeric::kE8M0 && spec.global == detail::GlobalScale::none;
  const auto format = is_nvfp4 ? io::PackedFormat::nvfp4 : io::PackedFormat::mxfp4;
  const Index block = io::block_size(format);
  if (!(is_nvfp4 || is_mxfp4) || spec.element != numeric::kE2M1 ||
      spec.block != detail::BlockShape{1, block} || spec.rht != 0 || spec.transposed ||
      spec.prescale != detail::Fraction{} || tensor.scale_layout != ScaleLayout::linear ||
      tensor.shape.empty() || tensor.shape.back() % block != 0) {
    return std::nullopt;
  }
  return io::PackedWeight{
      .name = name,
      .layout = io::PackedLayout::fp4lab,
      .format = format,
      .shape = tensor.shape,
      .codes = name + io::kCodesSuffix,
      .scales = name + io::kScalesSuffix,
      .level = {spec.global == detail::GlobalScale::none ? "" : name + ".tensor_scale"}};
}

std::vector<io::PackedWeight> weights_of(const Checkpoint& checkpoint) {
  std::vector<io::PackedWeight> weights = io::find_packed_weights(checkpoint);
  for (const std::string& name : quantized_names(checkpoint)) {
    if (auto own = as_packed(checkpoint, name)) weights.push_back(std::move(*own));
  }
  return weights;
}

/// The names of one kind of thing that was not checked, as a note.
void add_note(AuditResult& result, const std::vector<std::string>& names, std::string_view what) {
  if (names.empty()) return;
  const auto more = std::ssize(names) - 1;
  result.notes.push_back(fmt::format("{}: '{}'{}", what, names[0],
                                     more > 0 ? " and " + text::with_commas(more) + " more" : ""));
}

class Auditor {
 public:
  Auditor(const Checkpoint& checkpoint, const AuditSettings& settings, const Options& options)
      : checkpoint_(checkpoint),
        settings_(settings),
        job_(options),
        weights_(weights_of(checkpoint)),
        config_(checkpoint, weights_),
        fused_(unequal_fused_levels(checkpoint, weights_)) {
    if (settings.original) originals_.emplace(checkpoint, *settings.original, options.threads);
  }

  AuditResult run() {
    std::vector<const io::PackedWeight*> chosen;
    double total = 0;
    for (const io::PackedWeight& weight : weights_) {
      if (!selects(weight.name)) continue;
      chosen.push_back(&weight);
      total += work_of(weight);
    }
    AuditResult result;
    note_missing_originals(chosen, result);
    double done = 0;
    for (const io::PackedWeight* weight : chosen) {
      result.tensors.push_back(audit_weight(*weight));
      done += work_of(*weight);
      job_.report(done / total);
    }
    audit_other_entries(result);
    if (result.tensors.empty()) {
      throw InputError(fmt::format(
          "{}: there is no {}NVFP4 or MXFP4 weight to audit; 'fp4lab inspect' lists what it holds",
          checkpoint_.path().string(), weights_.empty() ? "" : "selected "));
    }
    const auto needs_config = [](const io::PackedWeight* weight) {
      return weight->layout != io::PackedLayout::gguf && weight->layout != io::PackedLayout::fp4lab;
    };
    if (!config_.exists() && std::ranges::any_of(chosen, needs_config)) {
      result.notes.emplace_back("no config.json goes with it, so the configuration is not checked");
    }
    for (const AuditedTensor& tensor : result.tensors) {
      result.verdict = std::max(result.verdict, tensor.verdict);
    }
    job_.finish();
    return result;
  }

 private:
  [[nodiscard]] bool selects(const std::string& name) const {
    return !settings_.filter || settings_.filter(name);
  }

  static double work_of(const io::PackedWeight& weight) {
    return weight.misfit ? 1 : 1 + static_cast<double>(io::value_count(weight.shape));
  }

  void note_missing_originals(const std::vector<const io::PackedWeight*>& chosen,
                              AuditResult& result) const {
    std::vector<std::string> missing;
    for (const io::PackedWeight* weight : chosen) {
      if (originals_ && originals_->find(weight->name) == nullptr) missing.push_back(weight->name);
    }
    if (!missing.empty() && missing.size() == chosen.size()) {
      throw InputError(fmt::format(
          "{}: it has none of the quantized weights, such as '{}', as floats{}",
          settings_.original->path().string(), missing[0],
          chosen[0]->layout == io::PackedLayout::gguf ? "; give the model's BF16 GGUF file" : ""));
    }
    add_note(result, missing, "not in the original, and so not compared");
  }

  AuditedTensor audit_weight(const io::PackedWeight& weight) const {
    AuditedTensor tensor = {weight.name, weight.shape, std::string(io::name_of(weight.layout)),
                            std::string(io::name_of(weight.format))};
    add_finding(tensor, weight.misfit);
    if (!weight.misfit) audit_values({checkpoint_, weight}, tensor);
    add_finding(tensor, wrong_input_level(checkpoint_, weight.input_level));
    if (fused_.contains(weight.name)) add_finding(tensor, fused_.at(weight.name));
    add_finding(tensor, config_.of_packed(weight));
    return tensor;
  }

  void audit_values(const io::PackedReader& reader, AuditedTensor& tensor) const {
    const io::PackedWeight& weight = reader.weight();
    const Entry* entry = originals_ ? originals_->find(weight.name) : nullptr;
    std::optional<StoredTensor> stored;
    std::optional<std::vector<TensorView>> originals;
    if (entry != nullptr && !reader.matrices().empty()) {
      stored = originals_->checkpoint().read(entry->name);
      originals = original_matrices(reader, stored->view(), quiet_job_);
    }
    if (stored && !originals) {
      add_finding(tensor,
                  Finding{"shape",
                          fmt::format("It holds {} values, and the original {}.",
                                      io::shape_text(weight.shape), io::shape_text(entry->shape)),
                          "Check that the original is the same model."});
    }
    ScaleCensus whole = {weight.format};
    for (std::size_t i = 0; i < reader.matrices().size(); ++i) {
      const ScaleCensus census = count_scales(reader, reader.matrices()[i], quiet_job_);
      whole += census;
      const std::size_t known = tensor.findings.size();
      audit_matrix(reader, i, census, originals ? &(*originals)[i] : nullptr, tensor);
      for (Finding& finding : std::span(tensor.findings).subspan(known)) {
        if (weight.shape.size() >= 3) finding.message.insert(0, fmt::format("Expert {}: ", i));
      }
    }
    if (whole.blocks() == 0) return;
    tensor.saturated_share =
        static_cast<double>(whole.saturated()) / static_cast<double>(whole.blocks());
    // These count the whole weight, and are the plainest account of what `check` may also have
    // seen.
    for (Finding& finding : unusable_scales(whole, reader.cols())) {
      std::erase_if(tensor.findings, [&](const Finding& other) {
        return other.id == finding.id || other.id == "unexplained";
      });
      add_finding(tensor, std::move(finding));
    }
    if (tensor.verdict == Verdict::fault) tensor.matches.clear();
  }

  void audit_matrix(const io::PackedReader& reader, std::size_t index, const ScaleCensus& census,
                    const TensorView* original, AuditedTensor& tensor) const {
    const io::PackedWeight& weight = reader.weight();
    const io::RowRange matrix = reader.matrices()[index];
    const std::optional<float> level = reader.level(matrix.first);
    const bool is_own = weight.layout == io::PackedLayout::fp4lab;
    std::optional<Finding> unusable;
    if (level) {
      const bool may_be_zero = census.largest_scale() == 0 && !weight.level.divides;
      unusable = unusable_level(weight.level.name, *level, may_be_zero);
    }
    add_finding(tensor, unusable);
    add_finding(tensor, saturation(census, settings_.max_saturated));
    if (original != nullptr) {
      std::optional<Scheme> recorded;
      if (is_own) recorded = io::read_record(checkpoint_, weight.name)->scheme;
      const Comparison comparison =
          io::with_context(io::tensor_context(checkpoint_.path().string(), weight.name), [&] {
            return compare(reader, matrix, *original, originals_->loaded_as(), recorded,
                           quiet_job_);
          });
      add_comparison(comparison, tensor);
    } else if (!unusable && !is_own && weight.format == io::PackedFormat::nvfp4) {
      // Our own files may hold activations, which can be of any size.
      add_finding(tensor, implausible_level(weight.level, level, census.largest_scale()));
    }
  }

  static void add_comparison(const Comparison& comparison, AuditedTensor& tensor) {
    tensor.verdict = std::max(tensor.verdict, comparison.verdict);
    for (const Finding& finding : comparison.findings) {
      add_finding(tensor, finding, comparison.verdict);
    }
    if (!tensor.error) {
      tensor.error = comparison.error;
      tensor.matches = comparison.matches;
      return;
    }
    *tensor.error += comparison.error;
    std::erase_if(tensor.matches, [&](const Scheme& scheme) {
      return std::ranges::count(comparison.matches, scheme) == 0;
    });
  }

  /// The scales of FP8 layers and of the KV cache, and layers that the configuration calls FP4.
  void audit_other_entries(AuditResult& result) const {
    std::unordered_set<std::string> parts;
    for (const io::PackedWeight& weight : weights_) {
      for (std::string& part : weight.parts()) parts.insert(std::move(part));
      parts.insert(weight.input_level.name);
    }
    std::vector<std::string> unread;
    for (const Entry& entry : checkpoint_.entries()) {
      if (parts.contains(entry.name)) continue;
      AuditedTensor tensor = {entry.name, entry.shape};
      const io::StoredType& type = io::stored_type(entry.type);
      const bool is_scale = io::is_scale_entry(checkpoint_, entry);
      if (is_scale && type.dtype && !weights_.empty()) add_finding(tensor, non_finite_in(entry));
      add_finding(tensor, config_.of_plain(entry));
      const bool has_codes = type.kind == io::TypeKind::blocks || type.bits <= 8;
      const bool is_unread = has_codes && !is_scale && entry.shape.size() >= 2;
      if ((tensor.findings.empty() && !is_unread) || !selects(entry.name)) continue;
      if (tensor.findings.empty()) {
        unread.push_back(entry.name);
      } else {
        result.tensors.push_back(std::move(tensor));
      }
    }
    add_note(result, unread, "quantized in another way, and so not audited");
  }

  [[nodiscard]] std::optional<Finding> non_finite_in(const Entry& entry) const {
    for (const float value : io::read_floats(checkpoint_, entry.name)) {
      if (!std::isfinite(value)) return unusable_level(entry.name, value, true);
    }
    return std::nullopt;
  }

  const Checkpoint& checkpoint_;
  const AuditSettings& settings_;
  detail::Job job_;
  Options quiet_ = {job_.threads()};  // progress is reported between the weights
  detail::Job quiet_job_{quiet_};
  std::vector<io::PackedWeight> weights_;
  ConfigAudit config_;
  std::unordered_map<std::string, Finding> fused_;
  std::optional<Originals> originals_;
};

}  // namespace
}  // namespace auditing

AuditResult audit(const Checkpoint& checkpoint, const AuditSettings& settings,
                  const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  if (!(settings.max_saturated >= 0 && settings.max_saturated <= 1)) {
    throw InputError(fmt::format("the share of saturated scales is from 0 to 1, and cannot be {}",
                                 settings.max_saturated));
  }
  return auditing::Auditor(checkpoint, settings, options).run();
}

}  // namespace fp4lab
