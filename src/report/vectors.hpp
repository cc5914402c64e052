// What `vectors` wrote.
#pragma once

#include <string>
#include <vector>

#include "fp4lab/quantized.hpp"
#include "fp4lab/vectors.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct VectorCase {
  TestVector input;
  QuantizedTensor expected;
};

/// `cases` is never empty, and has one type and one scheme.
Records vector_records(const std::vector<VectorCase>& cases, const std::string& output);
std::string vector_text(const std::vector<VectorCase>& cases, const std::string& output,
                        const Page& page);

}  // namespace fp4lab::report
