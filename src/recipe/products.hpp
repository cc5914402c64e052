// A linear layer's three products, as data.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "fp4lab/recipe.hpp"

namespace fp4lab::detail {

struct LayerProduct {
  std::string_view name;
  Operand left;
  Operand right;
};

inline constexpr LayerProduct kFprop = {"Fprop", Operand::fprop_x, Operand::fprop_w};
inline constexpr LayerProduct kDgrad = {"Dgrad", Operand::dgrad_dy, Operand::dgrad_w};
inline constexpr LayerProduct kWgrad = {"Wgrad", Operand::wgrad_dy, Operand::wgrad_x};
inline constexpr std::array kProducts = {kFprop, kDgrad, kWgrad};

/// Whether its product sums over the rows of the tensor as the layer holds it.
constexpr bool is_transposed(Operand operand) {
  return operand == Operand::dgrad_w || operand == Operand::wgrad_dy || operand == Operand::wgrad_x;
}

/// Throws InputError, naming both tensors, unless they are the shapes of one layer.
void check_layer_shapes(const Shape& x, const Shape& w, const Shape* dy);

/// Throws InputError, naming both operands, if a chosen model cannot multiply them.
void check_accumulation(const Recipe& recipe, const LayerProduct& product,
                        const GemmSettings& settings);
}  // namespace fp4lab::detail
