// Quantized checkpoints built entry by entry, to be damaged at will.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fp4lab/audit.hpp"
#include "io/fixtures.hpp"

namespace fp4lab::test {

struct Model {
  std::vector<RawEntry> entries{};
  std::map<std::string, std::string> configs{};  // by file name

  /// These throw if there is no such entry or text.
  RawEntry& at(const std::string& name);
  void remove(const std::string& name);
  void edit(const std::string& file, const std::string& from, const std::string& to);

  /// Writes the folder `name`, in place of any earlier one.
  std::filesystem::path save(const Folder& folder, const std::string& name = "q") const;
};

/// A folder's model.safetensors and configuration.
Model load_model(const std::filesystem::path& folder);

/// One layer of a Llama in BF16: 64 wide, with 128 in its MLP.
Model original_model();
/// `layout` is "modelopt" or "compressed-tensors". Fused layers share their tensor scale.
Model quantized_model(const std::string& layout, const std::string& scheme);

/// The entry of a module of the layer, as `layer("mlp.up_proj.weight")`.
std::string layer(const std::string& name);

float float_in(const RawEntry& entry);

/// "TENSOR ID" for every finding, without the layer's prefix and `.weight`, and sorted.
std::vector<std::string> findings_of(const AuditResult& result);

struct GgufTensor {
  std::string name;
  std::vector<std::uint64_t> sizes;  // innermost first
  std::uint32_t type = 0;
  std::string data{};
};

/// Builds the fields of a GGUF file.
struct Gguf {
  bool big_endian = false;
  std::size_t alignment = 32;

  [[nodiscard]] std::string number(std::uint64_t value, std::size_t bytes) const;
  [[nodiscard]] std::string text(const std::string& value) const;
  [[nodiscard]] std::string key(const std::string& name, int type, const std::string& value) const;
  [[nodiscard]] std::string file(const std::vector<std::string>& keys,
                                 const std::vector<GgufTensor>& tensors) const;
};

}  // namespace fp4lab::test
