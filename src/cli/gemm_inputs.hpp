// The operands of a matrix product, as a file holds them.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "cli/command.hpp"
#include "fp4lab/files.hpp"
#include "fp4lab/gemm.hpp"

namespace fp4lab::cli {

inline constexpr Flag kAScheme = {"--a-scheme", "SCHEME", "The scheme of a"};
inline constexpr Flag kBScheme = {"--b-scheme", "SCHEME", "The scheme of b"};

/// One item a group; a product without groups has one.
struct GemmOperand {
  std::vector<QuantizedTensor> quantized{};
  std::vector<TensorView> floats{};  // none if the file has only codes
};

struct GemmInputs {
  bool grouped = false;
  GemmOperand a{};
  GemmOperand b{};
  std::vector<Epilogue> epilogues{};
  std::deque<StoredTensor> mappings{};  // of all the views above
};

/// Quantizes what the file holds only as floats. Throws InputError.
GemmInputs read_gemm_inputs(const Checkpoint& checkpoint, const Arguments& arguments);

/// `name`, or for a grouped product `name[group]`.
std::string group_name(const GemmInputs& inputs, const std::string& name, std::size_t group);

}  // namespace fp4lab::cli
