#include "check/audit/calibration_record.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "fp4lab/error.hpp"
#include "io/json.hpp"

namespace fp4lab::checking::audit {

/// Layouts decode a value in different orders, which moves its last bit.
constexpr double kRecordSlack = 2e-6;

std::string calibration_record(const std::string& method, std::span<const ErrorStats> errors) {
  io::JsonArray pairs;
  for (const ErrorStats& each : errors)
    pairs.emplace_back(io::JsonObject{{"error", each.squared_error}, {"signal", each.signal}});
  return io::dump(io::JsonObject{{"method", method}, {"tensors", std::move(pairs)}});
}

CalibrationRecord::CalibrationRecord(const Checkpoint& checkpoint, const Checkpoint& original) {
  const auto found = checkpoint.metadata().find(kCalibrationKey);
  if (found == checkpoint.metadata().end()) return;
  const auto earlier = original.metadata().find(kCalibrationKey);
  if (earlier != original.metadata().end() && earlier->second == found->second) return;
  try {
    const io::Json record = io::parse_object(found->second);
    method_ = io::text_member(record, "method");
    for (const io::Json& each : io::member_as<io::JsonArray>(record, "tensors"))
      rows_.push_back({io::number_member(each, "signal"), io::number_member(each, "error")});
  } catch (const Error&) {
    rows_.clear();
  }
  std::erase_if(rows_, [](const Row& each) { return !(each.signal >= 0); });
  std::ranges::sort(rows_, {}, &Row::signal);
}

std::span<const CalibrationRecord::Row> CalibrationRecord::rows_of(double signal) const {
  if (!(signal >= 0)) return {};
  return {std::ranges::lower_bound(rows_, signal * (1 - kRecordSlack), {}, &Row::signal),
          std::ranges::upper_bound(rows_, signal * (1 + kRecordSlack), {}, &Row::signal)};
}

std::optional<Finding> CalibrationRecord::find(const ErrorStats& error) const {
  for (const Row& row : rows_of(error.signal)) {
    if (!(std::abs(row.error - error.squared_error) <= kRecordSlack * row.error)) continue;
    return Finding{"calibrated", fmt::format("It differs from the original by just as much as "
                                             "fp4lab recorded when it ran {}.",
                                             method_)};
  }
  return std::nullopt;
}

std::optional<Finding> CalibrationRecord::lost_change(const ErrorStats& error) const {
  if (rows_of(error.signal).empty() || find(error)) return std::nullopt;
  return Finding{"calibration-lost",
                 fmt::format("fp4lab changed it when it ran {}, and that change is gone.", method_),
                 "Other tensors may count on the change. Take them all from one checkpoint."};
}

}  // namespace fp4lab::checking::audit
