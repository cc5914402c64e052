// The flags that say how a matrix product is added up.
#pragma once

#include "cli/command.hpp"
#include "fp4lab/gemm.hpp"

namespace fp4lab::cli {

inline constexpr Flag kAccumulate = {
    "--accumulate", "MODEL",
    "blackwell, blackwell-mma-sync, hopper, fp32 or exact. By default blackwell, or fp32 for "
    "schemes that it cannot multiply"};
inline constexpr Flag kSplitK = {"--split-k", "N", "Cut the sum into N parts, added in FP32"};
inline constexpr Flag kPromoteEvery = {"--promote-every", "K",
                                       "Move the sum to an FP32 total after every K terms"};
inline constexpr Flag kOutputType = {"--output-type", "TYPE",
                                     "What a product is rounded to: f32 (the default) or bf16"};
inline constexpr Flag kRoute = {
    "--route", "ROUTE",
    "The GPU's kernel: auto (the default), portable, mma-sync, tcgen05, cublaslt or wgmma"};

/// Throws InputError, naming the flag.
GemmSettings gemm_settings(const Arguments& arguments);

}  // namespace fp4lab::cli
