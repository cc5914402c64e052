// What fp4lab's calibration notes of the tensors that it changes, so that an audit can know them.
//
// A weight that makes up for the errors of other layers need not be near its original, and so no
// pattern tells it from a damaged one. Its squared error, to six digits, does.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fp4lab/analyze.hpp"
#include "fp4lab/files.hpp"
#include "fp4lab/verdict.hpp"

namespace fp4lab::checking::audit {

inline constexpr const char* kCalibrationKey = "fp4lab.calibration";

/// The metadata's value, for the errors of each matrix and vector against its original.
std::string calibration_record(const std::string& method, std::span<const ErrorStats> errors);

class CalibrationRecord {
 public:
  /// Empty if the checkpoint has none that can be read, or if `original` is itself what that
  /// calibration made.
  CalibrationRecord(const Checkpoint& checkpoint, const Checkpoint& original);

  /// Nothing unless some tensor had this error against an original of this size.
  [[nodiscard]] std::optional<Finding> find(const ErrorStats& error) const;
  /// For a tensor that is as it would be without calibration: a fault, if that changed it.
  [[nodiscard]] std::optional<Finding> lost_change(const ErrorStats& error) const;
  [[nodiscard]] bool empty() const { return rows_.empty(); }

 private:
  struct Row {
    double signal;
    double error;
  };
  /// A tensor is known by its original's sum of squares, since layouts rename it.
  [[nodiscard]] std::span<const Row> rows_of(double signal) const;

  std::string method_;
  std::vector<Row> rows_;  // by their signals
};

}  // namespace fp4lab::checking::audit
