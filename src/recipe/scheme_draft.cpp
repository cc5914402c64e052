#include "recipe/scheme_draft.hpp"

namespace fp4lab::detail {

void SchemeDraft::set(std::string_view key, std::string_view value) {
  if (key == "rht" && value == "off") keys.erase("signs");
  keys[std::string(key)] = value;
}

Scheme SchemeDraft::parsed() const {
  std::string text = preset;
  char separator = ':';
  for (const auto& [key, value] : keys) {
    text.append(1, separator).append(key).append("=").append(value);
    separator = ',';
  }
  return Scheme(text);
}

SchemeDraft draft_of(std::string_view text) {
  const std::size_t colon = text.find(':');
  SchemeDraft draft = {std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos) return draft;
  for (const std::string_view item : comma_separated(text.substr(colon + 1))) {
    const std::size_t equals = item.find('=');
    draft.set(item.substr(0, equals), item.substr(equals + 1));
  }
  return draft;
}

}  // namespace fp4lab::detail
