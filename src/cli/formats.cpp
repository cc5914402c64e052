#include <algorithm>
#include <cctype>

#include "cli/flags.hpp"
#include "cli/outputs.hpp"
#include "cli/schemes.hpp"
#include "fp4lab/error.hpp"
#include "report/catalog.hpp"
#include "scheme/catalog.hpp"
#include "scheme/suggest.hpp"

namespace fp4lab::cli {
namespace {

constexpr Flag kName = {"NAME", "", "A format, for its values; or a scheme or sweep, for its keys",
                        Occurs::repeated};

/// A bare word might be meant as a format or as a preset, so both are suggested.
void require_preset(const std::string& name) {
  std::vector<std::string_view> names;
  for (const detail::Preset& preset : detail::presets()) {
    if (preset.name == name) return;
    names.push_back(preset.name);
  }
  for (const detail::NamedFormat& format : detail::named_formats()) names.push_back(format.name);
  throw InputError("'" + name + "' is neither a format nor a preset" +
                   detail::suggestion(name, names) + " (see 'fp4lab formats')");
}

int run(const Arguments& arguments) {
  Outputs outputs(arguments);
  if (arguments.operands.empty()) {
    outputs.write(report::catalog_records, report::catalog_text);
    return kSuccess;
  }
  std::string name = arguments.operands.front();
  std::transform(name.begin(), name.end(), name.begin(),
                 [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  const bool alone = arguments.operands.size() == 1;
  if (const auto format = detail::find_format(name); format && alone) {
    outputs.write([&] { return report::format_records(*format); },
                  [&](const auto& page) { return report::format_text(*format, page); });
    return kSuccess;
  }
  if (alone && name.find_first_of(":{ ") == std::string::npos) require_preset(name);
  const std::vector<Scheme> schemes = expand_schemes({one_sweep(arguments.operands)});
  outputs.write([&] { return report::scheme_records(schemes); },
                [&](const auto& page) { return report::scheme_text(schemes, page); });
  return kSuccess;
}

}  // namespace

Command formats_command() {
  return {"formats",
          "List the formats, presets, keys and dialects, or describe one format or scheme",
          kName,
          {kJson, kCsv},
          {"formats", "formats e2m1", "formats nvfp4:scale=e8m0"},
          run};
}

}  // namespace fp4lab::cli
