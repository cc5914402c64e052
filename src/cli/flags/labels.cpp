#include "cli/flags/labels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "fp4lab/error.hpp"
#include "scheme/words.hpp"

namespace fp4lab::cli {

report::LabelNames chosen_labels(const Arguments& arguments, const Flag& flag,
                                 const report::LabelNames& known) {
  report::LabelNames chosen;
  if (!arguments.has(flag)) return chosen;
  for (const std::string& value : arguments.all(flag)) {
    for (const std::string_view item : detail::comma_separated(value)) {
      std::string name(item);
      std::erase(name, ' ');
      if (!has_label(known, name)) {
        throw InputError(fmt::format(
            "{}: '{}' is not a label that it can take{}; a pattern such as "
            "'rank{{rank}}/{{layer}}.pt' captures labels",
            flag.name, name,
            known.empty() ? "" : fmt::format("; those are {}", fmt::join(known, ", "))));
      }
      if (!has_label(chosen, name)) chosen.push_back(name);
    }
  }
  return chosen;
}

bool has_label(const report::LabelNames& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace fp4lab::cli
