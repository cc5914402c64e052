// The flags that say how to read what a file leaves open: types, shapes and the block axis.
#pragma once

#include <optional>
#include <string_view>

#include "cli/command.hpp"
#include "fp4lab/files.hpp"

namespace fp4lab::cli {

inline constexpr Flag kDtype = {
    "--dtype", "TYPE",
    "The type of raw bytes, or of integers that hold floats' bits: f32, bf16, f16, f64, e4m3, "
    "e5m2, e2m1 and others"};
inline constexpr Flag kRawShape = {"--shape", "SIZES",
                                   "The shape of raw bytes or of text, as in 128,256"};
inline constexpr Flag kBlockAxis = {"--block-axis", "AXIS",
                                    "The axis that blocks run along, which is moved last; by "
                                    "default the one that a weight's GEMM sums over"};
inline constexpr Flag kWeightBlockAxis = {
    kBlockAxis.name, kBlockAxis.value,
    "The axis of the weights that is summed over: -2 for those of JAX and GPT-2"};

/// These throw InputError, naming the flag.
ReadSettings read_options(const Arguments& arguments);
/// For a command whose --shape has another meaning.
ReadSettings type_option(const Arguments& arguments);
std::optional<int> block_axis(const Arguments& arguments);

/// The same values with `axis` last, as np.moveaxis gives them; a negative one counts from the
/// end. Vectors stay as they are. These throw InputError if there is no such axis.
Shape with_axis_last(Shape shape, std::optional<int> axis);
TensorView with_axis_last(const TensorView& view, std::optional<int> axis);

}  // namespace fp4lab::cli
