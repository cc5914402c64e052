#include "check/audit/original.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "check/audit/levels.hpp"
#include "fp4lab/check.hpp"
#include "fp4lab/quantize.hpp"
#include "fp4lab/weights.hpp"
#include "io/stored_type.hpp"
#include "tensor/access.hpp"
#include "text/numbers.hpp"

namespace fp4lab::auditing {
namespace {

using detail::Index;

/// FP4 leaves a cosine above 0.98 and a gain within a few hundredths of 1.
constexpr double kLeastCosine = 0.95;
constexpr double kGainSlack = 0.1;
/// Scale rules and dialects are within about 2 dB of each other.
constexpr double kMostLossDb = 6;

std::string tail_of(const std::string& name) {
  return name.substr(name.find('.') + 1);
}

std::vector<TensorView> matrices_of(const TensorView& view) {
  return view.shape().size() >= 3 ? split_groups(view, {}) : std::vector{view};
}

TensorView transposed(const TensorView& view) {
  Shape shape = view.shape();
  Shape strides = view.strides();
  std::swap(shape.rbegin()[0], shape.rbegin()[1]);
  std::swap(strides.rbegin()[0], strides.rbegin()[1]);
  return {view.memory(), view.dtype(), shape, strides, view.offset()};
}

/// A wrong tensor scale is one factor on values that are otherwise right.
std::optional<Finding> wrong_gain(const io::LevelEntry& entry, float stored,
                                  const TrueError& error) {
  const double gain = error.gain();
  if (!(error.cosine() > kLeastCosine) || std::abs(gain - 1) < kGainSlack) return std::nullopt;
  const double multiplier = entry.divides ? 1 / stored : stored;
  const std::string evidence = fmt::format("the weights are {:.3g} times the original's", gain);
  if (std::abs(gain / multiplier / multiplier - 1) < kGainSlack) {
    return reciprocal_level(entry, stored, evidence);
  }
  return Finding{"tensor-scale",
                 fmt::format("The tensor scale is {}, and {}.",
                             entry.name.empty() ? "absent" : text::exact(stored), evidence),
                 fmt::format("The codes and block scales fit one of about {:.3g}.",
                             entry.divides ? stored * gain : stored / gain)};
}

/// The values as a library has them that loads the model in another type.
Buffer<std::byte> converted(const TensorView& view, DType dtype) {
  const bool is_wide = dtype == DType::f32;
  if (!is_wide) {
    const QuantizedTensor narrow = quantize(view, dtype == DType::bf16 ? "bf16" : "fp16", {1});
    const auto bytes = std::as_bytes(std::span(narrow.codes));
    return {bytes.begin(), bytes.end()};
  }
  Buffer<std::byte> bytes(view.size() * sizeof(float));
  for (Index i = 0; i < view.size(); ++i) {
    const float value = detail::read_value(view, i / view.cols(), i % view.cols());
    std::memcpy(&bytes[i * sizeof value], &value, sizeof value);
  }
  return bytes;
}

CheckResult check_bits(const io::PackedReader& reader, io::RowRange matrix,
                       const TensorView& original, std::optional<DType> loaded_as,
                       const std::optional<Scheme>& recorded, const Options& options) {
  const io::PackedWeight& weight = reader.weight();
  const QuantizedTensor stored = reader.read(matrix);
  Dump dump = dump_of(stored);
  const std::optional<float> level = reader.level(matrix.first);
  if (level && !weight.level.divides) dump.tensor_scale = {*level};
  // Fused layers share a tensor scale, so it need not follow from this matrix.
  CheckSettings settings = {
      .scheme = recorded, .supplied_scale = level.has_value(), .trusts_identified = true};
  // Any tool may write the other layouts, so there the scheme is identified.
  if (weight.layout == io::PackedLayout::modelopt ||
      weight.layout == io::PackedLayout::compressed_tensors) {
    settings.scheme = stored.scheme;
  }
  if (!loaded_as || *loaded_as == original.dtype()) return check(original, dump, settings, options);

  const Buffer<std::byte> bytes = converted(original, *loaded_as);
  CheckResult as_loaded = check({bytes, *loaded_as, original.shape()}, dump, settings, options);
  if (as_loaded.verdict == Verdict::exact) return as_loaded;
  const CheckResult as_stored = check(original, dump, settings, options);
  return as_stored.verdict <= as_loaded.verdict ? as_stored : as_loaded;
}

/// `check` advises the author of a kernel, and has no measure of the harm.
void reword(Finding& finding, Verdict verdict, const std::string& errors, bool is_poor) {
  if (verdict != Verdict::fault) {
    finding.mend.clear();
    return;
  }
  if (finding.id == "tensor-scale") {
    finding.message = "The codes were made with another tensor scale than the stored one.";
  }
  finding.message += " " + errors;
  if (finding.id != "unexplained") {
    finding.mend = "Mend the tool that wrote or converted the checkpoint, and run it again.";
  } else if (is_poor) {
    finding.mend =
        "The weight is damaged, or was made from another original: fine-tuned, rotated, or "
        "rescaled as AWQ and SmoothQuant do.";
  } else {
    finding.mend =
        "Methods that adjust weights or scales, such as GPTQ, do this on purpose. After plain "
        "rounding, it is damage.";
  }
}

}  // namespace

Originals::Originals(const Checkpoint& quantized, const Checkpoint& original, int threads)
    : original_(decode_weights(original, {threads})) {
  for (const Entry& entry : original_.entries()) {
    const auto [found, is_new] = by_tail_.emplace(tail_of(entry.name), &entry);
    if (!is_new) found->second = nullptr;
  }
  for (const Entry& entry : quantized.entries()) {
    const std::optional<DType> dtype = io::stored_type(entry.type).dtype;
    const Entry* before = dtype && entry.shape.size() == 2 ? find(entry.name) : nullptr;
    if (before == nullptr || dtype == DType::f64) continue;
    if (before->type != entry.type) loaded_as_ = dtype;
    break;
  }
}

const Entry* Originals::find(const std::string& name) const {
  const Entry* entry = nullptr;
  if (original_.contains(name)) {
    entry = &original_.entry(name);
  } else if (by_tail_.contains(name)) {
    entry = by_tail_.at(name);
  } else if (const std::string tail = tail_of(name);
             tail.find('.') != std::string::npos && original_.contains(tail)) {
    entry = &original_.entry(tail);
  }
  return entry != nullptr && io::stored_type(entry->type).dtype ? entry : nullptr;
}

std::optional<std::vector<TensorView>> original_matrices(const io::PackedReader& reader,
                                                         const TensorView& original,
                                                         const detail::Job& job) {
  const Shape& shape = reader.weight().shape;
  std::vector<std::vector<TensorView>> readings;
  if (original.shape() == shape) readings.push_back(matrices_of(original));
  // Transformers keeps gpt-oss's experts and GPT-2's layers as [K, N].
  if (original.shape().size() >= 2 && transposed(original).shape() == shape) {
    readings.push_back(matrices_of(transposed(original)));
  }
  if (readings.empty()) return std::nullopt;
  if (readings.size() == 1 || reader.matrices().empty()) return readings[0];
  const io::RowRange sample = reader.slabs(reader.matrices()[0])[0];
  const auto cosine = [&](const std::vector<TensorView>& reading) {
    return measure_error(reader, sample, reading[0], job).cosine();
  };
  const double as_stored = cosine(readings[0]);
  return as_stored < kLeastCosine / 2 && cosine(readings[1]) > kLeastCosine ? readings[1]
                                                                            : readings[0];
}

Comparison compare(const io::PackedReader& reader, io::RowRange matrix, const TensorView& original,
                   std::optional<DType> loaded_as, const std::optional<Scheme>& recorded,
                   const detail::Job& job) {
  const io::PackedWeight& weight = reader.weight();
  const TrueError error = measure_error(reader, matrix, original, job);
  const float level = reader.level(matrix.first).value_or(1);
  // The scales have a finding already, and nothing can be quantized with them.
  if (!std::isfinite(level) || level <= 0) return {.error = error.stats};

  const Options options = {job.threads()};
  CheckResult checked = check_bits(reader, matrix, original, loaded_as, recorded, options);
  // An "original" that was itself decoded from these bits need not give them back.
  if (error.is_lossless && checked.verdict != Verdict::exact) return {.error = error.stats};
  if (checked.verdict == Verdict::fault && weight.format == io::PackedFormat::nvfp4) {
    if (const std::optional<Finding> finding = wrong_gain(weight.level, level, error)) {
      return {Verdict::fault, {*finding}, {}, error.stats};
    }
  }
  const bool has_level = !weight.level.name.empty();
  const Scheme plain = recorded.value_or(has_level ? Scheme("nvfp4") : io::scheme_of(weight));
  const double possible = analyze(original, plain, options).sqnr_db();
  const double reached = error.stats.sqnr_db();
  // Plain rounding is exact for a weight that was on the grid before, so that sets no standard.
  const bool is_poor = std::min(possible, 20.0) - reached > kMostLossDb;
  const std::string errors = fmt::format("The SQNR is {} dB, where plain rounding gives {}.",
                                         text::fixed(reached), text::fixed(possible));
  for (Finding& finding : checked.findings) reword(finding, checked.verdict, errors, is_poor);
  if (is_poor && checked.verdict < Verdict::fault) {
    checked.verdict = Verdict::fault;
    checked.findings.push_back(
        {has_level ? "tensor-scale" : "unexplained", errors,
         has_level ? "The codes follow from the tensor scale, but that does not suit the weight."
                   : ""});
  }
  // Beside a fault, they are what the weight would be once that is undone.
  if (checked.verdict == Verdict::fault) checked.matches.clear();
  return {checked.verdict, std::move(checked.findings), std::move(checked.matches), error.stats};
}

}  // namespace fp4lab::auditing
