#pragma once

#include <string_view>

namespace fp4lab::detail {

/// Whether a name is one that models give to the layers of an MLP or of its experts.
bool is_mlp_layer(std::string_view name);

}  // namespace fp4lab::detail
