// A benchmark suite as data: what to time, and which rates to compare.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace fp4lab::bench {

using Work = std::function<void()>;

struct Case {
  std::string name;
  /// Allocates and warms what the work needs, and returns the work. Only the work is timed.
  std::function<Work()> prepare;
  std::optional<double> work{};  ///< In place of the suite's `work_per_case`.
  bool weighs_memory = false;    ///< The work then starts without any free memory at hand.
};

/// The subject's rate over the baseline's. A baseline that nothing timed is reported as missing.
struct Comparison {
  std::string subject;
  std::string baseline;
  std::optional<double> target{};  ///< The least ratio that passes.
};

struct Table {
  std::string title;
  std::vector<Comparison> rows{};
  bool shows_memory = false;
};

struct Suite {
  std::string title;
  std::string unit;      ///< Of the rates.
  double work_per_case;  ///< A rate is this over the seconds that a case took.
  std::vector<Case> cases{};
  std::vector<Table> tables{};
};

/// Each benchmark program defines this.
Suite make_suite();

}  // namespace fp4lab::bench
