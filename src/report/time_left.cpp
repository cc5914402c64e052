#include "report/time_left.hpp"

#include <fmt/format.h>

#include <cmath>

namespace fp4lab::report {

std::string time_left(double seconds_so_far, double share_done) {
  constexpr double kLongest = 365 * 24 * 3600;
  const double left = std::ceil(seconds_so_far * (1 - share_done) / share_done);
  if (seconds_so_far < 1 || !(left >= 0 && left < kLongest)) return "";
  const long seconds = std::lround(left);
  if (seconds < 60) return fmt::format("{} s left", seconds);
  if (seconds < 3600) return fmt::format("{} min {:02} s left", seconds / 60, seconds % 60);
  return fmt::format("{} h {:02} min left", seconds / 3600, seconds / 60 % 60);
}

}  // namespace fp4lab::report
