#include "report/pairs.hpp"

#include <fmt/format.h>

#include "report/text.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

using io::Json;

io::JsonObject pair_record(const ListedPair& pair) {
  return {{"x", pair.x},
          {"w", pair.w},
          {"dy", pair.dy},
          {"rows", pair.sizes[0]},
          {"inputs", pair.sizes[1]},
          {"outputs", pair.sizes[2]},
          {"orphan", Json()}};
}

io::JsonObject orphan_as_pair(const Orphan& orphan) {
  io::JsonObject record = pair_record({{}, "", "", {}, Shape(3)});
  for (auto& [key, value] : record) {
    value = key == orphan.role ? orphan.place : key == "orphan" ? orphan.reason : Json();
  }
  return record;
}

}  // namespace

io::JsonArray orphan_records(const std::vector<Orphan>& orphans) {
  io::JsonArray records;
  for (const Orphan& orphan : orphans) {
    records.emplace_back(
        io::JsonObject{{"role", orphan.role}, {"source", orphan.place}, {"reason", orphan.reason}});
  }
  return records;
}

Records pair_records(const PairList& list) {
  const auto at = [&list, names = with_layer(list.columns)](std::size_t i) {
    if (i < list.pairs.size()) {
      return with_labels(pair_record(list.pairs[i]), list.pairs[i].labels, names);
    }
    const Orphan& orphan = list.orphans[i - list.pairs.size()];
    return with_labels(orphan_as_pair(orphan), orphan.labels, names);
  };
  return {list.pairs.size() + list.orphans.size(),
          at,
          {{"errors", io::JsonArray(list.failures.begin(), list.failures.end())}}};
}

// Paths are long and must stay whole, so this is a list and not a table.
std::string pair_text(const PairList& list, const Page& page) {
  const auto line = [](std::string_view role, std::string_view place) {
    return fmt::format("  {:<2}  {}\n", role, printable(place));
  };
  std::string text;
  for (const ListedPair& pair : list.pairs) {
    text += paragraph(
        fmt::format("{}: M {}, K {}, N {}", labels_text(pair.labels, with_layer(list.columns)),
                    pair.sizes[0], pair.sizes[1], pair.sizes[2]),
        page);
    text += line("x", pair.x) + line("w", pair.w) + (pair.dy ? line("dy", *pair.dy) : "");
  }
  if (!list.orphans.empty()) text += text.empty() ? "Orphans\n" : "\nOrphans\n";
  for (const Orphan& orphan : list.orphans) {
    text += line(orphan.role, orphan.place + ": " + orphan.reason);
  }
  return text + fmt::format("{}{}, {}\n", text.empty() ? "" : "\n",
                            text::counted(std::ssize(list.pairs), "pair"),
                            text::counted(std::ssize(list.orphans), "orphan"));
}

}  // namespace fp4lab::report
