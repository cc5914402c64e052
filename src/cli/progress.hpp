#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "fp4lab/options.hpp"

namespace fp4lab::cli {

/// A bar on standard error. It appears only on a terminal, once the work has taken a while, and
/// is erased at the end.
class Progress {
 public:
  Progress(double total_work, int threads);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Ends the last step, and gives the options for a step of this much work.
  Options step(std::string_view label, std::int64_t work);

 private:
  void draw(double work_done);

  double total_work_;
  int threads_;
  bool enabled_;
  double work_started_ = 0;
  std::string label_;
  std::chrono::steady_clock::time_point next_drawing_;
  bool visible_ = false;
};

}  // namespace fp4lab::cli
