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
    if (tensor.use) add_use(results.back(), *tensor.use);
  }
  const auto list = [](const auto& names) { return io::JsonArray(names.begin(), names.end()); };
  io::JsonObject extras = {{"output", conversion.output},
                           {"bytes", conversion.bytes},
                           {"copied", list(conversion.copied)},
                           {"dropped", list(conversion.dropped)}};
  if (conversion.skipped) extras.emplace_back("skipped", skipped_records(*conversion.skipped));
  return records_of(std::move(results), std::move(extras));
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
