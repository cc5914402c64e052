// Error against size, over many schemes.
#pragma once

#include <cmath>
#include <string>
#include <vector>

namespace fp4lab::detail {

/// Figures that are not finite are left out. If none is finite, it is infinite if any of them is,
/// as the SQNR of tensors without error, and else NaN.
class FiniteMean {
 public:
  void add(double figure);
  [[nodiscard]] double value() const { return count_ > 0 ? sum_ / count_ : otherwise_; }

 private:
  double sum_ = 0;
  double count_ = 0;
  double otherwise_ = NAN;
};

struct Standing {
  std::string name;
  double bits = 0;
  double sqnr_db = 0;
  /// No other has as few bits and a higher SQNR, or fewer bits and as high a one.
  bool on_front = false;

  [[nodiscard]] bool is_preset() const { return name.find_first_of(":=") == std::string::npos; }
  [[nodiscard]] bool is_finite() const { return std::isfinite(bits) && std::isfinite(sqnr_db); }
};

void mark_pareto_front(std::vector<Standing>& standings);

}  // namespace fp4lab::detail
