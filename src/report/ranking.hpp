// The order of a table's rows, as indices.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace fp4lab::report {

using Order = std::vector<std::size_t>;

/// The largest first; equals keep their order.
Order worst_first(std::size_t count, const std::function<double(std::size_t)>& badness);

/// With runs of digits compared as numbers, so that layer 2 comes before layer 10.
Order by_name(const std::vector<std::string>& names);

}  // namespace fp4lab::report
