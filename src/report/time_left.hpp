#pragma once

#include <string>

namespace fp4lab::report {

/// "3 min 20 s left", if the rest goes at the same pace. Empty while it is too early to tell.
std::string time_left(double seconds_so_far, double share_done);

}  // namespace fp4lab::report
