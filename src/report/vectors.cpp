#include "report/vectors.hpp"

#include <fmt/format.h>

#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::report {

Records vector_records(const std::vector<VectorCase>& cases, const std::string& output) {
  std::vector<io::JsonObject> results;
  for (const auto& [input, expected] : cases) {
    results.push_back({{"tensor", input.name},
                       {"shape", input.shape},
                       {"dtype", dtype_name(input.dtype)},
                       {"scheme", expected.scheme.name()},
                       {"scale_layout", io::layout_name(expected.scale_layout)},
                       {"code_bytes", std::ssize(expected.codes)},
                       {"scale_bytes", std::ssize(expected.scales)},
                       {"purpose", input.purpose}});
  }
  return records_of(std::move(results), {{"output", output}});
}

std::string vector_text(const std::vector<VectorCase>& cases, const std::string& output,
                        const Page& page) {
  Definitions lines;
  for (const VectorCase& each : cases) {
    lines.emplace_back(fmt::format("{} {}", each.input.name, io::shape_text(each.input.shape)),
                       each.input.purpose);
  }
  const std::string heading =
      fmt::format("Wrote {} inputs, with what {} makes of them, to {}",
                  dtype_name(cases[0].input.dtype), cases[0].expected.scheme.name(), output);
  return paragraph(heading, page) + render(lines, page);
}

}  // namespace fp4lab::report
