// Results for programs: the same records as JSON or as CSV.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "io/json.hpp"

namespace fp4lab::report {

struct Records {
  std::size_t count = 0;
  /// Made on demand, since a sweep over a large model has millions.
  std::function<io::JsonObject(std::size_t)> at{};
  /// Further members of the JSON object, beside "schema" and "results".
  io::JsonObject extras{};
};

Records records_of(std::vector<io::JsonObject> results, io::JsonObject extras = {});

using Sink = std::function<void(std::string_view)>;

void write_json(const Records& records, const Sink& sink);

/// Nested objects become columns such as `detail.blocks`. Lists are left out, except `shape`.
/// The columns are the first result's keys.
void write_csv(const Records& records, const Sink& sink);

}  // namespace fp4lab::report
