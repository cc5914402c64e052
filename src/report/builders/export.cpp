#include <cmath>
#include <map>

#include "io/scheme_json.hpp"
#include "report/builders/parts.hpp"

namespace fp4lab::report {
namespace {

/// Infinite without error.
double sqnr_of(const checkpoint::StoredError& error) {
  return error.squared_error == 0 ? INFINITY : 10 * std::log10(error.signal / error.squared_error);
}

void add_to(checkpoint::StoredError& total, const checkpoint::StoredError& error) {
  total.signal += error.signal;
  total.squared_error += error.squared_error;
  total.max_error = std::max(total.max_error, error.max_error);
}

constexpr std::string_view kCalibratedCodes = "calibrated";

std::string codes_word(const ExportedTensor& tensor) {
  if (tensor.was_quantized) return tensor.keeps_codes ? "kept" : "requantized";
  return std::string(tensor.keeps_codes ? kCalibratedCodes : "rounded");
}

Records export_records(const Export& exported, const Spell& spell) {
  std::vector<io::JsonObject> results;
  checkpoint::StoredError total;
  for (const ExportedTensor& tensor : exported.tensors) {
    add_to(total, tensor.error);
    results.push_back({{"source", exported.source},
                       {"tensor", tensor.name},
                       {"shape", tensor.shape},
                       {"scheme", tensor.scheme.name()},
                       {"activations", io::name_or_null(tensor.activations)},
                       {"codes", codes_word(tensor)},
                       {"sqnr_db", sqnr_of(tensor.error)},
                       {"max_error", tensor.error.max_error}});
  }
  return records_of(std::move(results), {{"output", exported.output},
                                         {"layout", exported.layout},
                                         {"files", listed(exported.files)},
                                         {"bytes", exported.bytes},
                                         {"kv", io::name_or_null(exported.kv)},
                                         {"sqnr_db", sqnr_of(total)},
                                         {"max_error", total.max_error},
                                         {"copied", listed(exported.copied)},
                                         {"dropped", listed(exported.dropped)},
                                         {"skipped", skipped_records(exported.left, spell)}});
}

/// A row for the weights that were treated alike.
Table export_table(const Export& exported) {
  struct Kind {
    std::int64_t count = 0;
    checkpoint::StoredError total{};
    double worst = INFINITY;
  };
  std::map<Row, Kind> kinds;
  for (const ExportedTensor& tensor : exported.tensors) {
    Kind& kind =
        kinds[{tensor.scheme.name(), tensor.activations ? tensor.activations->name() : "none",
               codes_word(tensor)}];
    ++kind.count;
    add_to(kind.total, tensor.error);
    kind.worst = std::min(kind.worst, sqnr_of(tensor.error));
  }
  const auto shown = [](double sqnr) { return std::isinf(sqnr) ? "exact" : text::fixed(sqnr); };
  Table table = {.columns = {{"scheme", Align::left},
                             {"activations", Align::left},
                             {"codes", Align::left},
                             {"weights"},
                             {"SQNR dB"},
                             {"worst"}}};
  for (const auto& [words, kind] : kinds) {
    // Those aim at their layer's outputs, and not at the original's values.
    const bool has_error = words.back() != kCalibratedCodes;
    append(table.rows.emplace_back(words),
           {text::with_commas(kind.count), has_error ? shown(sqnr_of(kind.total)) : "-",
            has_error ? shown(kind.worst) : "-"});
  }
  return table;
}

std::string export_text(const Export& exported) {
  return fmt::format("Wrote {} in the {} layout ({} of data): {} quantized, {} copied{}",
                     exported.output, exported.layout, text::byte_size(exported.bytes),
                     text::counted(std::ssize(exported.tensors), "weight"),
                     text::with_commas(std::ssize(exported.copied)),
                     exported.kv ? ", and a KV cache in " + exported.kv->name() : "");
}

}  // namespace

Document document(const Export& exported) {
  return {fmt::format("fp4lab: {}, exported", exported.source),
          [&](const Spell& spell) { return export_records(exported, spell); },
          [&](const Body& body) {
            body.add(Paragraph{export_text(exported)}, Gap{}, export_table(exported));
          }};
}

}  // namespace fp4lab::report
