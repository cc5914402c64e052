// What a dry run lists: the tensors that belong together, and those that found no partner.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fp4lab/tensor.hpp"
#include "report/labels.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct Orphan {
  std::string role;   // "x", "w" or "dy"
  std::string place;  // FILE, or FILE::ENTRY
  std::string reason;
  Labels labels{};
};

struct ListedPair {
  Labels labels;
  std::string x;
  std::string w;
  std::optional<std::string> dy;
  Shape sizes;  // M, K and N
};

struct PairList {
  LabelNames columns{};  // without "layer"
  std::vector<ListedPair> pairs{};
  std::vector<Orphan> orphans{};
  std::vector<std::string> failures{};
};

io::JsonArray orphan_records(const std::vector<Orphan>& orphans);

/// The pairs and then the orphans, so that CSV has both. They refer to `list`.
Records pair_records(const PairList& list);
std::string pair_text(const PairList& list, const Page& page);

}  // namespace fp4lab::report
