#include "recipe/presets.hpp"

namespace fp4lab::detail {
namespace {

constexpr RecipePreset alike_in_both_passes(std::string_view name, std::string_view summary,
                                            std::string_view x, std::string_view w,
                                            std::string_view dy) {
  return {name, summary, {x, w, dy, w, dy, x}};
}

constexpr std::array kPresets = {
    RecipePreset{"te_nvfp4",
                 "Transformer Engine's NVFP4: 16x16 weights, stochastic rounding of dy, and a "
                 "Hadamard transform in Wgrad",
                 {"nvfp4", "nvfp4:block=16x16", "nvfp4:round=stochastic", "nvfp4:block=16x16",
                  "nvfp4:round=stochastic,rht=16", "nvfp4:rht=16"}},
    alike_in_both_passes("te_nvfp4_no_rht", "The same without the Hadamard transform", "nvfp4",
                         "nvfp4:block=16x16", "nvfp4:round=stochastic"),
    RecipePreset{"mxfp4",
                 "The same as te_nvfp4 in MXFP4, with scales rounded up and sizes of 32",
                 {"mxfp4:rule=rceil", "mxfp4:block=32x32,rule=rceil",
                  "mxfp4:rule=rceil,round=stochastic", "mxfp4:block=32x32,rule=rceil",
                  "mxfp4:rule=rceil,round=stochastic,rht=32", "mxfp4:rule=rceil,rht=32"}},
    alike_in_both_passes("mxfp8", "E4M3 in blocks of 32, with scales rounded up",
                         "mxfp8:rule=rceil", "mxfp8:rule=rceil", "mxfp8:rule=rceil"),
    alike_in_both_passes("fp8", "One scale a tensor: E4M3 for x and w, and E5M2 for dy", "fp8",
                         "fp8", "fp8-e5m2"),
    alike_in_both_passes(
        "fp8_blockwise", "E4M3 with powers of two for scales: 128x128 for w, and otherwise 1x128",
        "fp8:block=128,rule=rceil", "fp8:block=128x128,rule=rceil", "fp8:block=128,rule=rceil"),
    alike_in_both_passes(kPlainRecipe, "Every operand in BF16", "bf16", "bf16", "bf16"),
};

// The single operands come last, in the order of Operand.
constexpr std::array kTargets = {
    Target{"all", 0b111111},      Target{"backward", 0b111100}, Target{"fprop", 0b000011},
    Target{"dgrad", 0b001100},    Target{"wgrad", 0b110000},    Target{"x", 0b100001},
    Target{"w", 0b001010},        Target{"dy", 0b010100},       Target{"fprop.x", 0b000001},
    Target{"fprop.w", 0b000010},  Target{"dgrad.dy", 0b000100}, Target{"dgrad.w", 0b001000},
    Target{"wgrad.dy", 0b010000}, Target{"wgrad.x", 0b100000},
};

}  // namespace

std::span<const RecipePreset> recipe_presets() {
  return kPresets;
}

std::span<const Target> targets() {
  return kTargets;
}

std::string_view operand_name(Operand operand) {
  return targets().last(kOperandCount)[static_cast<std::size_t>(operand)].name;
}

}  // namespace fp4lab::detail
