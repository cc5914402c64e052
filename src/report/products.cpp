#include "report/products.hpp"

#include <fmt/format.h>

#include <array>

#include "fp4lab/layer.hpp"
#include "io/stored_type.hpp"
#include "report/measures.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

constexpr std::array<std::string_view, 5> kOutputMeasures = {"sqnr", "mse", "max", "bias",
                                                             "shrink"};

std::string heading(const Products& products) {
  const ProductResult& first = products.results.front();
  const GemmSettings& settings = products.settings;
  std::string text =
      first.a_scheme == first.b_scheme
          ? fmt::format("a and b in {}", first.a_scheme.name())
          : fmt::format("a in {} and b in {}", first.a_scheme.name(), first.b_scheme.name());
  text += fmt::format(", accumulated as {}", accumulation_name(first.accumulation));
  if (settings.split_k > 1) text += fmt::format(" in {} parts", settings.split_k);
  if (settings.promote_every > 0)
    text += fmt::format(", promoted every {}", settings.promote_every);
  if (first.epilogue.alpha) text += ", times the file's alpha";
  if (first.epilogue.c) text += ", plus c";
  if (first.epilogue.bias) text += ", plus bias";
  return text + fmt::format(", with {} output", dtype_name(settings.output));
}

}  // namespace

io::JsonObject output_error_record(const ErrorStats& stats) {
  io::JsonObject record;
  for (const std::string_view name : kOutputMeasures) {
    const Measure& measure = *find_measure(name);
    record.emplace_back(measure.key, stats.values > 0 ? measure.of(stats) : kUndefined);
  }
  return record;
}

Records product_records(const Products& products) {
  std::vector<io::JsonObject> records;
  for (const ProductResult& result : products.results) {
    io::JsonObject record = {{"source", products.source},
                             {"tensor", result.name},
                             {"shape", result.shape},
                             {"dtype", dtype_name(products.settings.output)},
                             {"k", result.terms},
                             {"a_scheme", result.a_scheme.name()},
                             {"b_scheme", result.b_scheme.name()},
                             {"accumulate", accumulation_name(result.accumulation)},
                             {"fell_back", !result.note.empty()},
                             {"split_k", products.settings.split_k},
                             {"promote_every", products.settings.promote_every},
                             {"non_finite", result.non_finite}};
    const io::JsonObject error = output_error_record(result.error.value_or(ErrorStats{}));
    record.insert(record.end(), error.begin(), error.end());
    records.push_back(std::move(record));
  }
  return records_of(std::move(records), {{"output", products.output}});
}

std::string product_text(const Products& products, const Page& page) {
  const bool measured = products.results.front().error.has_value();
  const auto shown = std::span(kOutputMeasures).first(measured ? kOutputMeasures.size() : 0);
  Table table = {Keys::names, {{"result", Align::left}, {"shape"}, {"K"}}};
  for (const std::string_view name : shown) {
    table.columns.push_back({std::string(find_measure(name)->title)});
  }
  for (const ProductResult& result : products.results) {
    Row& row = table.rows.emplace_back(
        Row{result.name, io::shape_text(result.shape), std::to_string(result.terms)});
    for (const std::string_view name : shown)
      row.push_back(find_measure(name)->cell(*result.error));
  }
  return paragraph(heading(products), page) + render(std::move(table), page) + '\n' +
         paragraph(measured ? "The error is against the unquantized product in double precision."
                            : "No error is given, since that needs both a and b as floats.",
                   page) +
         paragraph(
             products.output ? "Wrote " + *products.output : "Nothing was written; -o saves d.",
             page);
}

}  // namespace fp4lab::report
