// One block, step by step.
#pragma once

#include <string>

#include "fp4lab/check.hpp"
#include "fp4lab/explain.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct Explanation {
  std::string source;
  std::string tensor;
  Scheme scheme;
  std::int64_t row = 0;  // the position that was asked for
  std::int64_t col = 0;
  BlockExplanation block{};
};

/// One result a value, and the scales under "block".
Records explanation_records(const Explanation& explanation);
std::string explanation_text(const Explanation& explanation, const Page& page);

/// The same steps beside what a dump has. The text lists only the values that differ.
io::JsonObject differing_block_record(const DifferingBlock& block);
std::string differing_block_text(const DifferingBlock& block, const Scheme& scheme,
                                 const Page& page);

}  // namespace fp4lab::report
