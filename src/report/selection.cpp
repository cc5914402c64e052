#include "report/selection.hpp"

#include <fmt/format.h>

#include <map>

#include "text/numbers.hpp"

namespace fp4lab::report {

void add_use(io::JsonObject& record, const TensorUse& use) {
  record.emplace_back("role", role_name(use.role));
  record.emplace_back("axis", use.axis);
}

io::JsonArray skipped_records(const std::vector<Skipped>& skipped) {
  io::JsonArray records;
  for (const Skipped& each : skipped) {
    records.emplace_back(io::JsonObject{{"source", each.source},
                                        {"tensor", each.name},
                                        {"reason", each.choice.reason},
                                        {"role", role_name(each.choice.role.role)}});
  }
  return records;
}

std::vector<std::string> undecoded_errors(const std::vector<Skipped>& skipped) {
  std::map<std::string, std::vector<const Skipped*>> by_source;
  for (const Skipped& each : skipped) {
    if (each.choice.use == checkpoint::Use::undecoded) by_source[each.source].push_back(&each);
  }
  std::vector<std::string> errors;
  errors.reserve(by_source.size());
  for (const auto& [source, weights] : by_source) {
    errors.push_back(fmt::format("{}{}{} cannot be read as floats, such as '{}': {}", source,
                                 source.empty() ? "" : ": ",
                                 text::counted(std::ssize(weights), "linear weight"),
                                 weights[0]->name, weights[0]->choice.reason));
  }
  return errors;
}

}  // namespace fp4lab::report
