#pragma once

#include <optional>

#include "fp4lab/scheme.hpp"
#include "io/json.hpp"

namespace fp4lab::io {

inline Json name_or_null(const std::optional<Scheme>& scheme) {
  return scheme ? Json(scheme->name()) : Json();
}

}  // namespace fp4lab::io
