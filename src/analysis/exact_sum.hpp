#pragma once

#include <array>
#include <cstdint>

namespace fp4lab::detail {

/// Adds finite doubles without rounding, so the order, and with it the threads, cannot matter.
class ExactSum {
 public:
  void add(double value);
  ExactSum& operator+=(const ExactSum& other);
  /// Within one unit in the last place of the exact sum, and a function of that sum alone.
  [[nodiscard]] double value() const;

 private:
  void carry();

  // Digit i counts units of 2^(32 i - 1074); its upper half postpones carries.
  std::array<std::int64_t, 68> digits_{};
  std::int32_t pending_ = 0;
};

}  // namespace fp4lab::detail
