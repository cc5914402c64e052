// A product's operands as a kernel's author has them: in any packing, and from any file.
#pragma once

#include "cli/inputs/gemm_inputs.hpp"

namespace fp4lab::cli {

inline constexpr Flag kProductShape = {
    "--shape", "M,N,K", "The sizes, for raw files; with --groups, N is that of one expert"};
inline constexpr Flag kResultType = {
    "--dtype", "TYPE",
    "The type of raw floats, or of integers that hold floats' bits: f32, bf16 or f16"};

/// The flags that name the parts of a product, each with the entry that it stands for.
const std::vector<std::pair<std::string, Flag>>& gemm_part_flags();

/// An operand's groups, from `name`.codes and the rest. `shape` is that of its floats, if there
/// are any. Throws InputError, with the sizes expected and found.
std::vector<QuantizedTensor> read_dumped_operand(Parts& parts, const std::string& name,
                                                 const Scheme& scheme,
                                                 const std::optional<Shape>& shape, const Cut& cut,
                                                 const Arguments& arguments);

}  // namespace fp4lab::cli
