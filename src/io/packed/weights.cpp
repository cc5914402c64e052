#include "io/packed/weights.hpp"

#include <fmt/format.h>

#include <array>
#include <unordered_set>

#include "io/context.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::io {
namespace {

const Entry* find(const Checkpoint& checkpoint, const std::string& name) {
  return checkpoint.contains(name) ? &checkpoint.entry(name) : nullptr;
}

std::string name_or_empty(const Entry* entry) {
  return entry != nullptr ? entry->name : "";
}

std::optional<std::string> without(const std::string& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return std::nullopt;
  return name.substr(0, name.size() - suffix.size());
}

std::string described(const Entry& entry) {
  return fmt::format("'{}' is {} {}", entry.name, shape_text(entry.shape), entry.type);
}

bool holds_nibbles(const Entry* entry) {
  return entry != nullptr && (entry->type == "U8" || entry->type == "F4");
}

bool holds_bytes(const Entry* entry) {
  return entry != nullptr && stored_type(entry->type).bits == 8;
}

Shape unpacked_shape(const Entry& codes) {
  Shape shape = codes.shape;
  if (!shape.empty() && codes.type != "F4") shape.back() *= 2;
  return shape;
}

/// The name of the entry says which way round it is.
LevelEntry find_level(const Checkpoint& checkpoint, const std::string& divisor,
                      const std::string& multiplier) {
  if (checkpoint.contains(divisor)) return {divisor, true};
  return {name_or_empty(find(checkpoint, multiplier))};
}

/// Whether floats have the grid of FP4's block scales, and not that of a 4-bit integer format.
bool is_fp4_grid(const Entry* scales, const Entry* codes) {
  if (scales == nullptr || codes == nullptr || codes->shape.size() < 2) return false;
  Shape grid = unpacked_shape(*codes);
  grid.back() /= block_size(PackedFormat::nvfp4);
  return scales->shape == grid;
}

/// ModelOpt and compressed-tensors, which put their suffixes after `P.weight`.
std::optional<PackedWeight> suffixed_weight(const Checkpoint& checkpoint, const std::string& name) {
  const Entry* packed = find(checkpoint, name + "_packed");
  const Entry* codes = packed != nullptr ? packed : find(checkpoint, name);
  const Entry* scales = find(checkpoint, name + "_scale");
  const LevelEntry level = find_level(checkpoint, name + "_global_scale", name + "_scale_2");
  const bool has_level = !level.name.empty();
  const bool has_e4m3_scales = scales != nullptr && scales->type == "F8_E4M3";

  const bool lost_scales = scales == nullptr && (has_level || packed != nullptr);
  const bool is_fp4 = holds_nibbles(codes)
                          ? holds_bytes(scales) || lost_scales || is_fp4_grid(scales, codes)
                          : (codes == nullptr && (has_level || holds_bytes(scales))) ||
                                (has_level && has_e4m3_scales && !stored_type(codes->type).dtype);
  if (!is_fp4) return std::nullopt;

  const std::string module = *without(name, "weight");
  return PackedWeight{
      .name = name,
      .layout = packed != nullptr || level.divides ? PackedLayout::compressed_tensors
                                                   : PackedLayout::modelopt,
      .format = has_level || has_e4m3_scales ? PackedFormat::nvfp4 : PackedFormat::mxfp4,
      .shape = codes != nullptr ? unpacked_shape(*codes) : Shape{},
      .codes = name_or_empty(codes),
      .scales = name_or_empty(scales),
      .level = level,
      .input_level = find_level(checkpoint, module + "input_global_scale", module + "input_scale")};
}

/// Transformers joins gpt-oss's suffixes with an underscore, and OpenAI with a dot.
std::optional<PackedWeight> gpt_oss_weight(const Checkpoint& checkpoint, const std::string& name,
                                           char joint) {
  const Entry* codes = find(checkpoint, name + joint + "blocks");
  const Entry* scales = find(checkpoint, name + joint + "scales");
  const bool has_usual_name = name.ends_with(joint == '_' ? "_proj" : "_weight");
  const bool is_whole = holds_nibbles(codes) && codes->shape.size() >= 3 && scales != nullptr;
  if (!is_whole && !(has_usual_name && (holds_nibbles(codes) || holds_bytes(scales)))) {
    return std::nullopt;
  }
  Shape shape = codes != nullptr ? unpacked_shape(*codes) : Shape{};
  if (shape.size() >= 3) {
    shape[shape.size() - 2] *= shape.back();
    shape.pop_back();
  }
  return PackedWeight{.name = name,
                      .layout = PackedLayout::gpt_oss,
                      .format = PackedFormat::mxfp4,
                      .shape = shape,
                      .codes = name_or_empty(codes),
                      .scales = name_or_empty(scales)};
}

PackedWeight gguf_weight(const Checkpoint& checkpoint, const Entry& entry) {
  PackedWeight weight = {.name = entry.name,
                         .layout = PackedLayout::gguf,
                         .format = PackedFormat::mxfp4,
                         .shape = entry.shape,
                         .codes = entry.name};
  if (entry.type == "NVFP4") {
    weight.format = PackedFormat::nvfp4;
    weight.level = {name_or_empty(find(checkpoint, weight.module() + ".scale"))};
    weight.input_level = {name_or_empty(find(checkpoint, weight.module() + ".input_scale"))};
  }
  return weight;
}

/// The weight of which this entry is a part.
std::optional<PackedWeight> owner_of(const Checkpoint& checkpoint, const Entry& entry) {
  if (entry.type == "MXFP4" || entry.type == "NVFP4") return gguf_weight(checkpoint, entry);
  for (const std::string_view suffix : {"_packed", "_scale", "_scale_2", "_global_scale"}) {
    const std::optional<std::string> name = without(entry.name, suffix);
    if (name && (name->ends_with(".weight") || name == "weight")) {
      return suffixed_weight(checkpoint, *name);
    }
  }
  for (const std::string_view suffix : {"_blocks", "_scales", ".blocks", ".scales"}) {
    if (const auto name = without(entry.name, suffix)) {
      return gpt_oss_weight(checkpoint, *name, suffix[0]);
    }
  }
  return std::nullopt;
}

Finding wrong_shape(std::string message) {
  return {"shape", std::move(message), "Export the checkpoint again, or undo what reshaped it."};
}

Finding missing(std::string id, std::string_view what) {
  return {std::move(id), fmt::format("There is no entry with its {}.", what),
          "If the model has several shards, give its folder."};
}

std::optional<Finding> misfit_of_blocks(const Checkpoint& checkpoint, const PackedWeight& weight) {
  if (weight.codes.empty()) return missing("shape", "codes");
  if (weight.scales.empty()) return missing("shape", "block scales");
  const Entry& codes = checkpoint.entry(weight.codes);
  const Entry& scales = checkpoint.entry(weight.scales);
  const std::int64_t block = block_size(weight.format);
  const bool is_blocked = weight.layout == PackedLayout::gpt_oss;
  if (!holds_nibbles(&codes) || codes.shape.size() < (is_blocked ? 3U : 2U) ||
      weight.shape.back() % block != 0 || (is_blocked && unpacked_shape(codes).back() != block)) {
    return wrong_shape(fmt::format("{}, which is not rows of {} blocks of {} U8.", described(codes),
                                   name_of(weight.format), block / 2));
  }
  Shape grid = weight.shape;
  grid.back() /= block;
  const char* type = weight.format == PackedFormat::nvfp4 ? "F8_E4M3" : "F8_E8M0";
  if (scales.shape == grid && (scales.type == type || scales.type == "U8")) return std::nullopt;
  return wrong_shape(fmt::format("{}, but {} values in {} need {} {} or U8.", described(scales),
                                 shape_text(weight.shape), name_of(weight.format), shape_text(grid),
                                 type));
}

bool is_part_of_split_gguf(const Checkpoint& checkpoint) {
  const auto count = checkpoint.metadata().find("split.tensors.count");
  return count != checkpoint.metadata().end() &&
         count->second != std::to_string(checkpoint.entries().size());
}

std::optional<Finding> misfit_of_level(const Checkpoint& checkpoint, const PackedWeight& weight) {
  if (weight.level.name.empty()) {
    // A whole GGUF file may well have none, and that means 1.
    const bool needed = weight.format == PackedFormat::nvfp4 &&
                        (weight.layout != PackedLayout::gguf || is_part_of_split_gguf(checkpoint));
    return needed ? std::optional(missing("tensor-scale", "tensor scale")) : std::nullopt;
  }
  const Entry& level = checkpoint.entry(weight.level.name);
  const std::int64_t count = value_count(level.shape);
  const bool is_stack = weight.shape.size() >= 3;
  if (stored_type(level.type).dtype && (count == 1 || (is_stack && count == weight.shape[0]))) {
    return std::nullopt;
  }
  return wrong_shape(fmt::format("{}, but the tensor scale is one float{}.", described(level),
                                 is_stack ? ", or one for each expert" : ""));
}

}  // namespace

std::string_view name_of(PackedLayout layout) {
  constexpr std::array kNames = {"modelopt", "compressed-tensors", "gpt-oss", "gguf", "fp4lab"};
  return kNames.at(static_cast<std::size_t>(layout));
}

std::string_view name_of(PackedFormat format) {
  return format == PackedFormat::nvfp4 ? "nvfp4" : "mxfp4";
}

std::vector<std::string> PackedWeight::parts() const {
  std::vector<std::string> names = {codes, scales, level.name};
  std::erase(names, "");
  return names;
}

std::string PackedWeight::module() const {
  return without(name, ".weight").value_or(name);
}

std::vector<PackedWeight> find_packed_weights(const Checkpoint& checkpoint) {
  std::vector<PackedWeight> weights;
  std::unordered_set<std::string> seen;
  for (const Entry& entry : checkpoint.entries()) {
    std::optional<PackedWeight> weight = owner_of(checkpoint, entry);
    if (!weight || !seen.insert(weight->name).second) continue;
    if (weight->layout != PackedLayout::gguf)
      weight->misfit = misfit_of_blocks(checkpoint, *weight);
    if (!weight->misfit) weight->misfit = misfit_of_level(checkpoint, *weight);
    weights.push_back(std::move(*weight));
  }
  return weights;
}

void require_fit(const Checkpoint& checkpoint, const PackedWeight& weight) {
  if (!weight.misfit) return;
  throw InputError(fmt::format("{} cannot be decoded. {} {}",
                               tensor_context(checkpoint.path().string(), weight.name),
                               weight.misfit->message, weight.misfit->mend));
}

}  // namespace fp4lab::io
