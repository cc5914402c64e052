#include "check/audit/replay.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/recode.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "fp4lab/recipe.hpp"
#include "recipe/streams.hpp"
#include "scheme/draft.hpp"

namespace fp4lab::checking::audit {
namespace {

/// ModelOpt's stacks of experts have one tensor scale each.
std::string scale_group_of(const Weight& weight) {
  return weight.layout == &checkpoint::stack_layout()
             ? weight.name
             : checkpoint::tensor_scale_group(weight.module());
}

float largest_original(const Originals& originals, const std::vector<std::string>& names) {
  float largest = 0;
  for (const std::string& name : names) {
    const Entry* entry = originals.find(name);
    if (entry == nullptr) continue;
    const StoredTensor stored = originals.checkpoint().read(entry->name);
    const TensorView view = stored.view();
    for (Index row = 0; row < view.rows(); ++row) {
      for (const float value : read_rows(view, {row, 1}))
        largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    }
  }
  return largest;
}

std::optional<Replay::Match> match_stored(QuantizedTensor again, const QuantizedTensor& stored,
                                          const Scheme& scheme, bool has_tensor_scale,
                                          bool is_fused) {
  if (again.codes != stored.codes) return std::nullopt;
  const checkpoint::TensorScale own =
      has_tensor_scale ? checkpoint::e4m3_tensor_scale(again) : checkpoint::TensorScale{};
  const checkpoint::TensorScale found =
      has_tensor_scale ? checkpoint::e4m3_tensor_scale(stored) : own;
  // A conversion there and back takes the reciprocal twice.
  const bool is_rescaled = std::abs(found.multiplier / own.multiplier - 1) > 0x1p-22F;
  if (is_rescaled && !(is_fused && found.multiplier > own.multiplier)) return std::nullopt;
  if (checkpoint::recoded(std::move(again), stored.scheme, found).scales != stored.scales)
    return std::nullopt;
  return Replay::Match{scheme, is_rescaled};
}

std::optional<checkpoint::Model> as_quantized_model(const Checkpoint& original) {
  try {
    checkpoint::Model model =
        checkpoint::read_model(original, checkpoint::read_model_files(original.path()), 1);
    if (model.is_quantized()) return model;
    return std::nullopt;
  } catch (const InputError&) {  // then no export was made of it
    return std::nullopt;
  }
}

}  // namespace

Replay::Replay(std::vector<Scheme> schemes, const std::vector<Weight>& weights,
               const Checkpoint& original)
    : schemes_(std::move(schemes)) {
  if (schemes_.empty()) return;
  for (const Weight& weight : weights) fused_[scale_group_of(weight)].push_back(weight.name);
  fused_.erase("");
  source_ = as_quantized_model(original);
}

std::optional<Replay::Match> Replay::match(const WeightReader& reader, RowRange matrix,
                                           const TensorView& original, const Originals& originals,
                                           const Options& options) const {
  const Weight& weight = reader.weight();
  if (schemes_.empty() || !weight.zero_points.empty() || !weight.column_groups.empty())
    return std::nullopt;
  const QuantizedTensor stored = checkpoint::stored_codes(reader, matrix);
  const auto fused = fused_.find(scale_group_of(weight));
  const bool has_tensor_scale = weight.format->has_tensor_scale();
  const bool widens = original.dtype() == DType::f16 && has_tensor_scale;
  const Buffer<float> widened =
      widens ? read_rows(original, {0, original.rows()}) : Buffer<float>();
  const TensorView values = widens ? TensorView(widened, original.shape()) : original;
  const std::string name = weight.geometry.matrices == 1
                               ? weight.name
                               : fmt::format("{}[{}]", weight.name, matrix.first / matrix.count);
  for (const Scheme& scheme : schemes_) {
    if (!checkpoint::can_keep_codes(scheme, stored.scheme)) continue;
    std::vector<Scheme> tried = {detail::scheme_of_group(scheme, layer_number(name))};
    if (fused != fused_.end() && checkpoint::has_static_scale(scheme) && !scheme.spec().amax) {
      if (!largest_.contains(fused->first))
        largest_[fused->first] = largest_original(originals, fused->second);
      if (const float amax = largest_[fused->first]; amax > 0)
        tried.insert(tried.begin(),
                     Scheme(detail::draft_of(tried[0]).set(&detail::SchemeSpec::amax, amax)));
    }
    for (const Scheme& each : tried) {
      if (auto found = match_stored(quantize(values, each, options), stored, scheme,
                                    has_tensor_scale, fused != fused_.end()))
        return found;
    }
  }
  // Quantizing decoded values again need not give their codes, as after a search or calibration.
  const checkpoint::ModelTensor* source = source_ ? source_->find(weight.name) : nullptr;
  if (has_tensor_scale && source != nullptr && source->codes &&
      source->matrices == weight.geometry.matrices && source->extent == weight.geometry.values &&
      checkpoint::can_keep_codes(*source->scheme, stored.scheme)) {
    const auto found = match_stored(source->codes(matrix.first / matrix.count), stored,
                                    *source->scheme, true, fused != fused_.end());
    if (found && found->is_rescaled) return found;
  }
  return std::nullopt;
}

}  // namespace fp4lab::checking::audit
