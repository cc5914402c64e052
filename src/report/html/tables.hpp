// Tables that the page's script sorts and filters.
#pragma once

#include <functional>

#include "report/html/markup.hpp"
#include "report/table.hpp"

namespace fp4lab::report::html {

/// From 0 (much worse) through 3 (usual) to 6 (much better), for a row and a column.
using Shades = std::function<int(std::size_t, std::size_t)>;
inline constexpr int kUsualShade = 3;

/// No table has more rows, so a caller need make no more.
inline constexpr std::size_t kMostRows = 5000;

/// Empty without rows. Those that would make the page too large are left out, and a note counts
/// them among `all_rows`, if the table is itself only the start of that many.
Markup table(const Table& table, std::size_t all_rows = 0, const Shades& shades = {});

}  // namespace fp4lab::report::html
