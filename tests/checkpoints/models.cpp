#include "checkpoints/models.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "fp4lab/quantize.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

struct Linear {
  const char* name;
  std::int64_t rows;
  std::int64_t cols;
  int fused_set;
};

constexpr std::array<Linear, 7> kLinears = {{{"self_attn.q_proj", 64, 64, 0},
                                             {"self_attn.k_proj", 32, 64, 0},
                                             {"self_attn.v_proj", 32, 64, 0},
                                             {"self_attn.o_proj", 64, 64, 1},
                                             {"mlp.gate_proj", 128, 64, 2},
                                             {"mlp.up_proj", 128, 64, 2},
                                             {"mlp.down_proj", 64, 128, 3}}};

std::vector<std::uint16_t> weights_of(const Linear& linear) {
  const auto index = &linear - kLinears.data();
  std::vector<float> values = normal_values(linear.rows * linear.cols, 100 + index);
  for (float& value : values) value *= 0.01F * static_cast<float>(index + 2);
  return to_bf16(values);
}

float shared_amax(int fused_set) {
  std::uint32_t largest = 0;
  for (const Linear& linear : kLinears) {
    if (linear.fused_set != fused_set) continue;
    for (const std::uint32_t bits : weights_of(linear)) largest = std::max(largest, bits & 0x7FFF);
  }
  return std::bit_cast<float>(largest << 16);
}

std::string config_text(const std::string& quantization) {
  return R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 128,
    "num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 1,
    "tie_word_embeddings": false, "limits": [0.0, Infinity, "NaN \" NaN"])" +
         quantization + "}";
}

RawEntry head() {
  return {"lm_head.weight", "BF16", "2,64", bytes_of(to_bf16(normal_values(128, 1)))};
}

}  // namespace

RawEntry& Model::at(const std::string& name) {
  return entries.at(std::ranges::find(entries, name, &RawEntry::name) - entries.begin());
}

void Model::remove(const std::string& name) {
  entries.erase(entries.begin() + (&at(name) - entries.data()));
}

void Model::edit(const std::string& file, const std::string& from, const std::string& to) {
  std::string& text = configs.at(file);
  if (text.find(from) == std::string::npos) throw std::runtime_error("no text " + from);
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

std::filesystem::path Model::save(const Folder& folder, const std::string& name) const {
  std::filesystem::remove_all(folder / name);
  std::filesystem::create_directory(folder / name);
  folder.write(name + "/model.safetensors", safetensors(entries));
  for (const auto& [file, text] : configs) folder.write(name + "/" + file, text);
  return folder / name;
}

Model load_model(const std::filesystem::path& folder) {
  Model model;
  const Checkpoint checkpoint(folder / "model.safetensors");
  for (const Entry& entry : checkpoint.entries()) {
    model.entries.push_back({entry.name, entry.type, fmt::format("{}", fmt::join(entry.shape, ",")),
                             entry_bytes(checkpoint.path(), entry.name)});
  }
  for (const char* name : {"config.json", "hf_quant_config.json"}) {
    if (std::ifstream file(folder / name); file) std::getline(file, model.configs[name], '\0');
  }
  return model;
}

std::string layer(const std::string& name) {
  return "model.layers.0." + name;
}

Model original_model() {
  Model model = {{head()}, {{"config.json", config_text("")}}};
  for (const Linear& linear : kLinears) {
    model.entries.push_back({layer(linear.name) + ".weight", "BF16",
                             fmt::format("{},{}", linear.rows, linear.cols),
                             bytes_of(weights_of(linear))});
  }
  return model;
}

Model quantized_model(const std::string& layout, const std::string& scheme) {
  const bool is_modelopt = layout == "modelopt";
  const bool is_nvfp4 = scheme.starts_with("nvfp4");
  const int block = is_nvfp4 ? 16 : 32;
  Model model = {{head()}};
  for (const Linear& linear : kLinears) {
    const std::vector<std::uint16_t> values = weights_of(linear);
    const QuantizedTensor tensor =
        quantize({std::as_bytes(std::span(values)), DType::bf16, {linear.rows, linear.cols}},
                 Scheme(is_nvfp4 ? fmt::format("{},amax={}", scheme, shared_amax(linear.fused_set))
                                 : scheme));
    const std::string name = layer(linear.name) + ".weight";
    model.entries.push_back({name + (is_modelopt ? "" : "_packed"),
                             "U8",
                             fmt::format("{},{}", linear.rows, linear.cols / 2),
                             {tensor.codes.begin(), tensor.codes.end()}});
    model.entries.push_back({name + "_scale",
                             is_nvfp4 ? "F8_E4M3" : "U8",
                             fmt::format("{},{}", linear.rows, linear.cols / block),
                             {tensor.scales.begin(), tensor.scales.end()}});
    if (!is_nvfp4) continue;
    model.entries.push_back({name + (is_modelopt ? "_scale_2" : "_global_scale"), "F32", "1",
                             floats(is_modelopt ? tensor.tensor_scale : tensor.global_scale)});
    model.entries.push_back(
        {layer(linear.name) + (is_modelopt ? ".input_scale" : ".input_global_scale"), "F32", "1",
         floats({is_modelopt ? 0.002F : 500})});
  }
  const std::string format = is_modelopt
                                 ? R"("quant_algo": "NVFP4")"
                                 : R"("format": ")" + scheme.substr(0, 5) + "-pack-quantized\"";
  model.configs["config.json"] = config_text(fmt::format(
      R"(, "quantization_config": {{"quant_method": "{}", {}, "ignore": ["lm_head"],
      "config_groups": {{"group_0": {{"targets": ["Linear"], "input_activations": {{"num_bits": 4}},
      "weights": {{"num_bits": 4, "type": "float", "group_size": {}}}}}}}}})",
      layout, format, block));
  return model;
}

float float_in(const RawEntry& entry) {
  float value = 0;
  std::memcpy(&value, entry.data.data(), sizeof value);
  return value;
}

std::vector<std::string> findings_of(const AuditResult& result) {
  std::vector<std::string> found;
  for (const AuditedTensor& tensor : result.tensors) {
    std::string name = tensor.name.substr(0, tensor.name.rfind(".weight"));
    name.erase(0, name.rfind('.') + 1);
    for (const Finding& finding : tensor.findings) found.push_back(name + " " + finding.id);
  }
  std::ranges::sort(found);
  return found;
}

std::string Gguf::number(std::uint64_t value, std::size_t bytes) const {
  std::string raw = bytes_of(std::vector{value}).substr(0, bytes);
  if (big_endian) std::ranges::reverse(raw);
  return raw;
}

std::string Gguf::text(const std::string& value) const {
  return number(value.size(), 8) + value;
}

std::string Gguf::key(const std::string& name, int type, const std::string& value) const {
  return text(name) + number(type, 4) + value;
}

std::string Gguf::file(const std::vector<std::string>& keys,
                       const std::vector<GgufTensor>& tensors) const {
  const auto pad = [this](std::string& bytes) {
    bytes.resize((bytes.size() + alignment - 1) / alignment * alignment);
  };
  std::string header = "GGUF" + number(3, 4) + number(tensors.size(), 8) + number(keys.size(), 8);
  for (const std::string& each : keys) header += each;
  std::string data;
  for (const GgufTensor& tensor : tensors) {
    pad(data);
    header += text(tensor.name) + number(tensor.sizes.size(), 4);
    for (const std::uint64_t size : tensor.sizes) header += number(size, 8);
    header += number(tensor.type, 4) + number(data.size(), 8);
    data += tensor.data;
  }
  if (!tensors.empty()) pad(header);
  return header + data;
}

}  // namespace fp4lab::test
