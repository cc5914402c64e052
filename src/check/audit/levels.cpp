#include "check/audit/levels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "io/floats.hpp"
#include "io/stored_type.hpp"
#include "text/numbers.hpp"

namespace fp4lab::auditing {
namespace {

/// The largest element times the largest block scale. A maximum of this size has the tensor scale
/// 1 either way round, and real weights are far below it.
constexpr float kRange = 6 * 448;
/// Activations have outliers in the thousands, so theirs must be well beyond FP16's range.
constexpr float kLargestInputMultiplier = 64;

/// The modules that vLLM, SGLang and TensorRT-LLM multiply as one, each with the name of its set.
constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kFused = {
    {{"q_proj", "qkv"},
     {"k_proj", "qkv"},
     {"v_proj", "qkv"},
     {"wq", "qkv"},
     {"wk", "qkv"},
     {"wv", "qkv"},
     {"gate_proj", "gate_up"},
     {"up_proj", "gate_up"},
     {"w1", "gate_up"},
     {"w3", "gate_up"},
     {"q_a_proj", "latent"},
     {"kv_a_proj_with_mqa", "latent"}}};

float multiplier_of(const io::LevelEntry& entry, float stored) {
  return entry.divides ? 1 / stored : stored;
}

/// Empty if the entry is missing or not of floats.
std::vector<float> values_of(const Checkpoint& checkpoint, const io::LevelEntry& entry) {
  if (entry.name.empty() || !io::stored_type(checkpoint.entry(entry.name).type).dtype) return {};
  return io::read_floats(checkpoint, entry.name);
}

std::string leaf_of(const io::PackedWeight& weight) {
  const std::string module = weight.module();
  return module.substr(module.rfind('.') + 1);
}

/// Each member's value at the first expert where they differ, or nothing if they never do.
std::optional<std::string> difference(const Checkpoint& checkpoint,
                                      const std::vector<const io::PackedWeight*>& members,
                                      io::LevelEntry io::PackedWeight::*level) {
  std::vector<std::pair<std::string, std::vector<float>>> stored;
  std::size_t experts = 0;
  for (const io::PackedWeight* member : members) {
    std::vector<float> values = values_of(checkpoint, member->*level);
    // Those have a finding of their own, which their neighbours need not share.
    const auto is_usable = [](float value) { return std::isfinite(value) && value > 0; };
    if (values.empty() || !std::ranges::all_of(values, is_usable)) continue;
    experts = std::max(experts, values.size());
    stored.emplace_back(leaf_of(*member), std::move(values));
  }
  for (std::size_t expert = 0; expert < experts; ++expert) {
    const auto at = [expert](const auto& each) { return each.second[expert % each.second.size()]; };
    if (std::ranges::all_of(stored, [&](const auto& each) { return at(each) == at(stored[0]); })) {
      continue;
    }
    std::vector<std::string> items;
    for (const auto& each : stored) items.push_back(each.first + " " + text::exact(at(each)));
    return fmt::format("{}{}", fmt::join(items, ", "),
                       experts > 1 ? fmt::format(" in expert {}", expert) : "");
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> unusable_level(const std::string& entry, float stored, bool may_be_zero) {
  const std::string message = fmt::format("'{}' holds {}.", entry, text::exact(stored));
  if (!std::isfinite(stored)) {
    return Finding{"non-finite", message,
                   "The maximum was zero or not finite, as for an expert that calibration never "
                   "reached."};
  }
  if (stored > 0 || (stored == 0 && may_be_zero)) return std::nullopt;
  return Finding{"tensor-scale", message, "It must be above zero; it may never have been set."};
}

Finding reciprocal_level(const io::LevelEntry& entry, float stored, std::string_view evidence) {
  return {"reciprocal-tensor-scale",
          fmt::format("'{}' holds {}, which is the wrong way round: {}.", entry.name,
                      text::exact(stored), evidence),
          fmt::format("Store {}. This entry is a {}.", text::exact(1 / stored),
                      entry.divides ? "divisor, 2688/amax" : "multiplier, amax/2688")};
}

std::optional<Finding> implausible_level(const io::LevelEntry& entry, std::optional<float> stored,
                                         float largest_scale) {
  const float multiplier = stored ? multiplier_of(entry, *stored) : 1;
  const double largest = 6.0 * largest_scale * multiplier;
  if (multiplier > 1 && largest > kRange) {
    return reciprocal_level(
        entry, *stored,
        fmt::format("the weights would reach {:.3g}, and with its reciprocal {:.3g}", largest,
                    largest / multiplier / multiplier));
  }
  if (multiplier != 1 || largest < kRange / 2) return std::nullopt;
  return Finding{"tensor-scale",
                 fmt::format("The tensor scale is {}, but the block scales reach {} as if there "
                             "were one, so the weights would reach {}.",
                             stored ? "1" : "absent", largest_scale, largest),
                 "It was probably lost in a conversion."};
}

std::optional<Finding> implausible_scales(const std::string& entry, float largest_scale,
                                          float largest_value) {
  if (largest_scale > 1 && largest_value > kRange) {
    return Finding{"reciprocal-tensor-scale",
                   fmt::format("'{}' reaches {:.3g}, so the weights would reach {:.3g}.", entry,
                               largest_scale, largest_value),
                   "These scales multiply, whatever their name; store their reciprocals."};
  }
  if (largest_scale != 1 || largest_value < 127) return std::nullopt;
  return Finding{"tensor-scale",
                 fmt::format("'{}' holds 1, but the codes reach {} as if they were scaled.", entry,
                             largest_value),
                 "It was probably lost in a conversion."};
}

std::optional<Finding> wrong_input_level(const Checkpoint& checkpoint,
                                         const io::PackedWeight& weight) {
  const io::LevelEntry& entry = weight.input_level;
  for (const float stored : values_of(checkpoint, entry)) {
    if (auto finding = unusable_level(entry.name, stored, false)) return finding;
    const float multiplier = multiplier_of(entry, stored);
    if (multiplier <= kLargestInputMultiplier || !weight.format->has_tensor_scale()) continue;
    return reciprocal_level(entry, stored,
                            fmt::format("the activations would reach {:.3g}", multiplier * kRange));
  }
  return std::nullopt;
}

std::unordered_map<std::string, Finding> unequal_fused_levels(
    const Checkpoint& checkpoint, const std::vector<io::PackedWeight>& weights) {
  std::map<std::string, std::vector<const io::PackedWeight*>> sets;
  for (const io::PackedWeight& weight : weights) {
    const bool is_served = weight.layout->is_fused && weight.format->has_tensor_scale();
    const std::string leaf = leaf_of(weight);
    const std::string module = weight.module();
    for (const auto& [member, set] : kFused) {
      if (!is_served || weight.misfit || leaf != member) continue;
      sets[module.substr(0, module.size() - leaf.size()).append(set)].push_back(&weight);
    }
  }
  std::unordered_map<std::string, Finding> findings;
  for (const auto& [set, members] : sets) {
    const auto of_weights = difference(checkpoint, members, &io::PackedWeight::level);
    const auto of_inputs = difference(checkpoint, members, &io::PackedWeight::input_level);
    if (!of_weights && !of_inputs) continue;
    const Finding finding = {
        "fused-tensor-scale",
        fmt::format("Servers fuse these layers and keep one tensor scale{}, but they have {}.",
                    of_weights ? "" : " for the input", of_weights ? *of_weights : *of_inputs),
        "Quantize them with one tensor scale, from the largest of their maxima."};
    for (const io::PackedWeight* member : members) findings.emplace(member->name, finding);
  }
  return findings;
}

std::unordered_map<std::string, Finding> missing_input_levels(
    const std::vector<io::PackedWeight>& weights, bool layers_may_differ) {
  const auto kind = [layers_may_differ](const io::PackedWeight& weight) {
    const std::size_t from = layers_may_differ ? weight.name.find("experts") : 0;
    std::string key = weight.name.substr(0, from);
    for (std::size_t i = from; i < weight.name.size(); ++i) {
      const bool is_index = weight.name[i] >= '0' && weight.name[i] <= '9';
      if (!is_index) key += weight.name[i];
    }
    return key.append(weight.format->name);
  };
  std::unordered_map<std::string, std::string> examples;
  for (const io::PackedWeight& weight : weights) {
    if (!weight.input_level.name.empty()) examples.emplace(kind(weight), weight.input_level.name);
  }
  std::unordered_map<std::string, Finding> findings;
  for (const io::PackedWeight& weight : weights) {
    const auto example = examples.find(kind(weight));
    if (!weight.input_level.name.empty() || example == examples.end()) continue;
    findings.emplace(
        weight.name,
        Finding{"input-scale",
                fmt::format("There is no '{}{}', though its like have one, as '{}'.",
                            weight.module(), weight.layout->suffixes.input_scale, example->second),
                "Calibration may never have reached it, as happens to an expert. Servers then use "
                "whatever is in memory."});
  }
  return findings;
}

}  // namespace fp4lab::auditing
