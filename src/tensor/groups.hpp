#pragma once

#include <cstdint>
#include <limits>

namespace fp4lab::detail {

/// As the last of `Groups::offsets`: the end of whichever tensor is split.
inline constexpr std::int64_t kLastRow = std::numeric_limits<std::int64_t>::max();

}  // namespace fp4lab::detail
