#include "check/audit/config.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "io/stored_type.hpp"
#include "scheme/values.hpp"

namespace fp4lab::auditing {
namespace {

using Clauses = std::vector<std::string>;

constexpr std::string_view kLayers = "model.layers.";

/// The families whose sizes follow from the usual keys alone.
constexpr std::array kPlainModels = {"llama", "mistral", "mixtral",   "qwen2",
                                     "qwen3", "gemma2",  "qwen3_moe", "gpt_oss"};

std::string_view method_of(io::PackedLayout layout) {
  return layout == io::PackedLayout::gpt_oss ? "mxfp4" : io::name_of(layout);
}

/// Modules of one kind are quantized alike, unless the configuration says otherwise.
std::string kind_of(const std::string& module) {
  const std::size_t number = module.find_first_of("0123456789");
  if (number == std::string::npos) return module;
  const std::size_t rest = std::min(module.find('.', number), module.size());
  return module.substr(0, number) + module.substr(rest);
}

bool names_fp4(const io::DeclaredFormat& format) {
  return detail::normalized(format.name).find("fp4") != std::string::npos;
}

/// Empty if the weight is as declared.
std::string contradiction(const io::DeclaredFormat& format, const io::PackedWeight& weight) {
  const std::string_view real = io::name_of(weight.format);
  const std::int64_t block = io::block_size(weight.format);
  if (!format.name.empty() && detail::normalized(format.name).find(real) == std::string::npos) {
    return fmt::format("the format {:.60}, but the weight is {}", format.name, real);
  }
  if (format.bits.value_or(4) != 4) return fmt::format("num_bits {}, not 4", *format.bits);
  if (!format.type.empty() && format.type != "float") {
    return fmt::format("the type {:.60}, not float", format.type);
  }
  if (format.group_size.value_or(block) != block) {
    return fmt::format("group_size {}, but the blocks have {} values", *format.group_size, block);
  }
  const bool lacks_input_scale = format.has_input_scales && weight.input_level.name.empty() &&
                                 weight.format == io::PackedFormat::nvfp4;
  return lacks_input_scale ? "quantized activations, but there is no scale for the input" : "";
}

void add_contradictions(const io::QuantizationConfig& config, const io::PackedWeight& weight,
                        Clauses& clauses) {
  const auto add = [&](const std::string& what) {
    clauses.push_back(config.file + " has " + what);
  };
  // AMD's Quark stores MXFP4 under the same names as ModelOpt.
  const bool is_quark = config.method == "quark" && weight.layout == io::PackedLayout::modelopt;
  if (!config.method.empty() && config.method != method_of(weight.layout) && !is_quark) {
    add(fmt::format("the method {:.60}, but the entries are named as {} names them", config.method,
                    io::name_of(weight.layout)));
  }
  if (!config.status.empty() && config.status != "compressed") {
    add(fmt::format("quantization_status {:.60}, but the weight is compressed", config.status));
  }
  std::string first;
  for (const io::DeclaredFormat& format : config.formats) {
    const std::string wrong = contradiction(format, weight);
    if (wrong.empty()) return;
    if (first.empty() || names_fp4(format)) first = wrong;
  }
  if (!first.empty()) add(first);
}

/// Nothing where the configuration does not settle it.
std::optional<Shape> declared_shape(const io::ModelFiles& files, const std::string& module) {
  // A draft model for speculation borrows its target's type, and has wider inputs.
  if (std::ranges::count(kPlainModels, files.model_type) == 0 || !module.starts_with(kLayers) ||
      files.architecture.find("Eagle") != std::string::npos) {
    return std::nullopt;
  }
  const auto size = [&](const char* key, std::int64_t otherwise = 0) {
    return files.sizes.contains(key) ? files.sizes.at(key) : otherwise;
  };
  const std::int64_t hidden = size("hidden_size");
  const std::int64_t inner = size("intermediate_size");
  const std::int64_t heads = size("num_attention_heads");
  const std::int64_t head = size("head_dim", heads > 0 ? hidden / heads : 0);
  const std::int64_t keys = size("num_key_value_heads", heads) * head;
  const std::int64_t experts = files.model_type == "gpt_oss" ? size("num_local_experts") : 0;
  const std::array<std::pair<const char*, Shape>, 9> shapes = {{
      {".self_attn.q_proj", {heads * head, hidden}},
      {".self_attn.k_proj", {keys, hidden}},
      {".self_attn.v_proj", {keys, hidden}},
      {".self_attn.o_proj", {hidden, heads * head}},
      {".mlp.gate_proj", {inner, hidden}},
      {".mlp.up_proj", {inner, hidden}},
      {".mlp.down_proj", {hidden, inner}},
      {".mlp.experts.gate_up_proj", {experts, 2 * inner, hidden}},
      {".mlp.experts.down_proj", {experts, hidden, inner}},
  }};
  for (const auto& [ending, shape] : shapes) {
    if (module.ends_with(ending) && std::ranges::count(shape, 0) == 0) return shape;
  }
  return std::nullopt;
}

}  // namespace

ConfigAudit::ConfigAudit(const Checkpoint& checkpoint, const std::vector<io::PackedWeight>& weights)
    : files_(io::read_model_files(checkpoint.path())) {
  for (const io::QuantizationConfig& config : files_.quantization) {
    ignored_.emplace_back(config.ignored);
  }
  for (const io::PackedWeight& weight : weights) kinds_.insert(kind_of(weight.module()));
}

bool ConfigAudit::exists() const {
  return files_.has_config || !files_.quantization.empty() || !files_.unreadable.empty();
}

std::optional<Finding> ConfigAudit::of_packed(const io::PackedWeight& weight) const {
  if (weight.layout == io::PackedLayout::gguf || weight.layout == io::PackedLayout::fp4lab)
    return {};
  Clauses clauses = files_.unreadable;
  // OpenAI's own config.json is not Transformers', and has no model_type.
  const bool needs_section =
      weight.layout != io::PackedLayout::gpt_oss || !files_.model_type.empty();
  if (clauses.empty() && files_.has_config && files_.quantization.empty() && needs_section) {
    clauses.emplace_back("config.json has no quantization_config");
  }
  const std::string module = weight.module();
  for (std::size_t i = 0; i < ignored_.size() && !weight.misfit; ++i) {
    add_contradictions(files_.quantization[i], weight, clauses);
    if (!ignored_[i].names(module)) continue;
    clauses.push_back(files_.quantization[i].file + " lists the module as not quantized");
  }
  const std::optional<Shape> shape = declared_shape(files_, module);
  if (shape && !weight.misfit && shape->size() == weight.shape.size() && *shape != weight.shape) {
    clauses.push_back(fmt::format("config.json gives it the shape {}, not {}",
                                  io::shape_text(*shape), io::shape_text(weight.shape)));
  }
  if (clauses.empty()) return std::nullopt;
  return Finding{"config", fmt::format("{}.", fmt::join(clauses, "; ")),
                 "Loaders go by the configuration, so make it describe the tensors."};
}

bool ConfigAudit::should_be_packed(const std::string& module) const {
  if (module == "lm_head") return !files_.ties_embeddings;
  // The layers beyond the last predict further tokens, and are loaded apart.
  const auto layers = files_.sizes.find("num_hidden_layers");
  const bool is_layer = module.starts_with(kLayers);
  if (is_layer && layers != files_.sizes.end() &&
      std::strtoll(&module[kLayers.size()], nullptr, 10) >= layers->second) {
    return false;
  }
  return kinds_.contains(kind_of(module)) || declared_shape(files_, module);
}

std::optional<Finding> ConfigAudit::of_plain(const Entry& entry) const {
  constexpr std::string_view kWeight = ".weight";
  if (!entry.name.ends_with(kWeight) || entry.shape.size() != 2) return std::nullopt;
  const std::string module = entry.name.substr(0, entry.name.size() - kWeight.size());
  if (!should_be_packed(module)) return std::nullopt;
  const auto covers = [](const io::DeclaredFormat& format) {
    return format.covers_every_linear && names_fp4(format);
  };
  for (std::size_t i = 0; i < ignored_.size(); ++i) {
    const io::QuantizationConfig& config = files_.quantization[i];
    const bool is_packed = config.status.empty() || config.status == "compressed";
    if (!is_packed || config.formats.size() != 1 || !covers(config.formats[0])) continue;
    if (ignored_[i].may_name(module)) continue;
    return Finding{
        "config",
        fmt::format("{} has every linear layer in {:.60}, but this one is {} without FP4 "
                    "scales.",
                    config.file, config.formats[0].name, entry.type),
        "If it is meant to stay so, list the module among those not quantized."};
  }
  return std::nullopt;
}

}  // namespace fp4lab::auditing
