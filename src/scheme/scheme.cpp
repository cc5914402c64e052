#include "fp4lab/scheme.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "numeric/float_mode.hpp"
#include "scheme/conflicts.hpp"
#include "scheme/keys.hpp"
#include "scheme/words.hpp"

namespace fp4lab {
namespace {

using detail::GivenKeys;
using detail::Key;
using detail::SchemeSpec;

void read_assignment(SchemeSpec& spec, GivenKeys& given, std::string_view text) {
  const auto equals = text.find('=');
  if (equals == std::string_view::npos) {
    throw SchemeError(fmt::format("expected key=value, not '{}'", text));
  }
  const Key& key = detail::choose_row("key", text.substr(0, equals), detail::keys());
  if (!given.insert(key.name).second) {
    throw SchemeError(fmt::format("the key '{}' is given twice", key.name));
  }
  key.read(spec, text.substr(equals + 1));
}

SchemeSpec read_spec(std::string_view text, GivenKeys& given) {
  if (text.find_first_of("{}") != std::string_view::npos) {
    throw SchemeError("braces make a sweep, and a single scheme is needed here");
  }
  const auto colon = std::min(text.find(':'), text.size());
  const std::string_view preset = text.substr(0, colon);
  if (preset.find('=') != std::string_view::npos) {
    throw SchemeError("a scheme starts with a preset and a colon, as in nvfp4:block=32");
  }
  if (preset.find(',') != std::string_view::npos) {
    throw SchemeError(
        fmt::format("for several presets, write '{{{}}}'", detail::shortened(preset)));
  }
  SchemeSpec spec = detail::preset_spec(preset);
  const std::string_view assignments = text.substr(std::min(colon + 1, text.size()));
  for (const std::string_view item : detail::comma_separated(assignments)) {
    read_assignment(spec, given, item);
  }
  detail::set_defaults(spec, given);
  return spec;
}

bool is_printed(const Key& key, const SchemeSpec& spec, const SchemeSpec& preset) {
  if (key.acts != nullptr && !key.acts(spec)) return false;
  const std::string value = key.write(spec);
  const bool departs = value != key.write(preset);
  if (key.set_default == nullptr) return departs;
  SchemeSpec implied = spec;
  key.set_default(implied);
  return value != key.write(implied) || (departs && key.shown_when_implied);
}

std::string canonical_name(const SchemeSpec& spec) {
  const SchemeSpec preset = detail::preset_spec(spec.preset);
  std::string name(spec.preset);
  char separator = ':';
  for (const Key& key : detail::keys()) {
    if (!is_printed(key, spec, preset)) continue;
    name += fmt::format("{}{}={}", separator, key.name, key.write(spec));
    separator = ',';
  }
  return name;
}

}  // namespace

Scheme::Scheme(std::string_view text) {
  const numeric::DefaultFloatMode float_mode;
  const std::string plain = detail::normalized(text);
  const auto about = [&](std::string_view cause) {
    return fmt::format("scheme '{}': {}", detail::shortened(plain), cause);
  };
  GivenKeys given;
  SchemeSpec spec;
  try {
    spec = read_spec(plain, given);
  } catch (const SchemeError& error) {
    throw SchemeError(about(error.what()));
  }
  const std::string conflict = detail::find_conflict(spec, given);
  if (!conflict.empty()) throw detail::SchemeConflict(about(conflict));
  spec.name = canonical_name(spec);
  spec_ = std::make_shared<const SchemeSpec>(std::move(spec));
}

const std::string& Scheme::name() const {
  return spec_->name;
}

}  // namespace fp4lab
