// The seconds that each repetition of each case took.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/suite.hpp"

namespace fp4lab::bench {

using Timings = std::map<std::string, std::vector<double>>;

/// Under this name, a case that weighs memory has the most MB that each repetition added.
inline std::string memory_of(const std::string& name) {
  return name + " MB";
}

/// Runs the cases that Google Benchmark's flags select.
Timings time_cases(const std::vector<Case>& cases);

/// Reads what a peer in another process wrote: lines of a name and the seconds of one repetition.
Timings read_timings(const std::string& path);

}  // namespace fp4lab::bench
