#include "report/catalog.hpp"

#include <fmt/format.h>

#include "recipe/presets.hpp"
#include "scheme/catalog.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

constexpr int kWidestTabulated = 8;
constexpr int kWidestRecorded = 16;

template <class Items>
Definitions summaries(const Items& items) {
  Definitions lines;
  for (const auto& item : items) lines.emplace_back(item.name, item.summary);
  return lines;
}

Definitions pairs(const std::vector<detail::KeyValue>& keys) {
  Definitions lines;
  for (const auto& [key, value] : keys) lines.emplace_back(key, value);
  return lines;
}

std::string specials_text(const numeric::Format& format) {
  if (format.specials == numeric::Specials::ieee) return "Inf, NaN";
  return numeric::has_nan(format) ? "NaN" : "none";
}

std::string layout_text(const numeric::Format& format) {
  if (format.encoding == numeric::Encoding::integer) return "integer";
  return fmt::format("{}+{}+{}", format.is_signed ? 1 : 0, format.exponent_bits,
                     format.mantissa_bits);
}

Table format_table(std::span<const detail::NamedFormat> formats) {
  Table table = {Keys::whole,
                 {{"format", Align::left},
                  {"bits"},
                  {"sign+exp+man"},
                  {"largest"},
                  {"smallest"},
                  {"special codes", Align::left}}};
  for (const auto& [name, format] : formats) {
    table.rows.push_back({std::string(name), std::to_string(numeric::total_bits(format)),
                          layout_text(format), text::exact(numeric::max_value(format)),
                          text::exact(numeric::min_positive(format)), specials_text(format)});
  }
  return table;
}

std::uint32_t code_count(const numeric::Format& format, int widest) {
  return numeric::total_bits(format) <= widest ? 1U << numeric::total_bits(format) : 0;
}

Definitions operand_schemes(const Recipe& recipe) {
  Definitions lines;
  for (std::size_t i = 0; i < detail::kOperandCount; ++i) {
    const auto operand = static_cast<Operand>(i);
    lines.emplace_back(detail::operand_name(operand), recipe.scheme(operand).name());
  }
  return lines;
}

}  // namespace

Records catalog_records() {
  std::vector<io::JsonObject> results;
  const auto add = [&results](const char* kind, const Definitions& lines) {
    for (const auto& [name, summary] : lines) {
      results.push_back({{"kind", kind}, {"name", name}, {"summary", summary}});
    }
  };
  for (const auto& [name, format] : detail::named_formats()) {
    add("format", {{std::string(name),
                    fmt::format("{} bits ({}), from {} to {}", numeric::total_bits(format),
                                layout_text(format), text::exact(numeric::min_positive(format)),
                                text::exact(numeric::max_value(format)))}});
  }
  add("preset", summaries(detail::presets()));
  add("key", pairs(detail::key_help()));
  add("dialect", summaries(numeric::kDialects));
  add("recipe", summaries(detail::recipe_presets()));
  return records_of(std::move(results));
}

std::string catalog_text(const Page& page) {
  return paragraph("Formats; any other is spelt by its bits, as e3m4 or, unsigned, ue4m4", page) +
         render(format_table(detail::named_formats()), page) + "\nPresets\n" +
         render(summaries(detail::presets()), page) + "\nKeys, as in nvfp4:block=32,rht=16\n" +
         render(pairs(detail::key_help()), page) + "\nDialects\n" +
         render(summaries(numeric::kDialects), page) + '\n' +
         paragraph("Recipes, for --recipe; changed as in te_nvfp4:wgrad.rht=32,dgrad=bf16", page) +
         render(summaries(detail::recipe_presets()), page);
}

Records format_records(const numeric::Format& format) {
  const auto code_record = [format](std::size_t index) {
    const auto code = static_cast<std::uint32_t>(index);
    return io::JsonObject{{"code", code},
                          {"bit_fields", text::bit_fields(format, code)},
                          {"value", numeric::decode(format, code)}};
  };
  const io::JsonObject summary = {{"name", detail::format_name(format)},
                                  {"bits", numeric::total_bits(format)},
                                  {"signed", format.is_signed},
                                  {"exponent_bits", format.exponent_bits},
                                  {"mantissa_bits", format.mantissa_bits},
                                  {"largest", numeric::max_value(format)},
                                  {"smallest", numeric::min_positive(format)},
                                  {"special_codes", specials_text(format)}};
  return {code_count(format, kWidestRecorded), code_record, {{"format", summary}}};
}

std::string format_text(const numeric::Format& format, const Page& page) {
  const std::string name = detail::format_name(format);
  const detail::NamedFormat named = {name, format};
  const std::string summary = render(format_table({&named, 1}), page);
  Table codes = {Keys::whole, {{"code", Align::left}, {"bits"}, {"value"}}};
  for (std::uint32_t code = 0; code < code_count(format, kWidestTabulated); ++code) {
    codes.rows.push_back({fmt::format("0x{:02x}", code), text::bit_fields(format, code),
                          text::exact(numeric::decode(format, code))});
  }
  return summary + (codes.rows.empty() ? "" : '\n' + render(std::move(codes), page));
}

Records scheme_records(std::span<const Scheme> schemes) {
  std::vector<io::JsonObject> results;
  for (const Scheme& scheme : schemes) {
    for (const auto& [key, value] : detail::resolved_keys(scheme.spec())) {
      results.push_back({{"scheme", scheme.name()}, {"key", key}, {"value", value}});
    }
  }
  return records_of(std::move(results));
}

std::string scheme_text(std::span<const Scheme> schemes, const Page& page) {
  std::string text;
  for (const Scheme& scheme : schemes) {
    text += (text.empty() ? "" : "\n") + paragraph(scheme.name(), page) +
            render(pairs(detail::resolved_keys(scheme.spec())), page);
  }
  return text;
}

Records recipe_records(std::span<const Recipe> recipes) {
  std::vector<io::JsonObject> results;
  for (const Recipe& recipe : recipes) {
    for (const auto& [operand, scheme] : operand_schemes(recipe)) {
      results.push_back({{"recipe", recipe.name()}, {"operand", operand}, {"scheme", scheme}});
    }
  }
  return records_of(std::move(results));
}

std::string recipe_text(std::span<const Recipe> recipes, const Page& page) {
  std::string text;
  for (const Recipe& recipe : recipes) {
    text += (text.empty() ? "" : "\n") + paragraph(recipe.name(), page) +
            render(operand_schemes(recipe), page);
  }
  return text;
}

}  // namespace fp4lab::report
