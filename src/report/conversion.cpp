#include "report/conversion.hpp"

#include <fmt/format.h>

#include "text/numbers.hpp"

namespace fp4lab::report {

Records conversion_records(const Conversion& conversion) {
  std::vector<io::JsonObject> results;
  for (const ConvertedTensor& tensor : conversion.tensors) {
    results.push_back({{"source", conversion.source},
                       {"tensor", tensor.name},
                       {"shape", tensor.shape},
                       {"scheme", tensor.scheme.name()}});
  }
  const auto list = [](const auto& names) { return io::JsonArray(names.begin(), names.end()); };
  return records_of(std::move(results), {{"output", conversion.output},
                                         {"bytes", conversion.bytes},
                                         {"copied", list(conversion.copied)},
                                         {"dropped", list(conversion.dropped)}});
}

std::string conversion_text(const Conversion& conversion, const Page& page) {
  const auto also = [](const std::vector<std::string>& names, const char* fate) {
    return names.empty() ? "" : fmt::format(", {} {}", text::with_commas(std::ssize(names)), fate);
  };
  return paragraph(
      fmt::format("Wrote {} ({} of data): {} {}{}{}", conversion.output,
                  text::byte_size(conversion.bytes),
                  text::counted(std::ssize(conversion.tensors), "tensor"), conversion.action,
                  also(conversion.copied, "copied unchanged"), also(conversion.dropped, "dropped")),
      page);
}

}  // namespace fp4lab::report
