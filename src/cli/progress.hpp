#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "fp4lab/options.hpp"

namespace fp4lab::cli {

/// A bar with the time left, on standard error. It appears once the work has taken a while, and is
/// erased at the end. Where that is no terminal, as in a job's log, a note comes each minute.
class Progress {
 public:
  Progress(double total_work, Options options);
  Progress(double total_work, int threads) : Progress(total_work, Options{threads}) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Ends the last step, and gives the options for a step of this much work.
  Options step(std::string_view label, std::int64_t work);
  /// For work that is not done in steps.
  void show(std::string_view label, double share_done);

 private:
  double total_work_;
  Options options_;
  bool redraws_;
  double work_started_ = 0;
  std::string label_;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point next_drawing_;
  bool visible_ = false;
};

}  // namespace fp4lab::cli
