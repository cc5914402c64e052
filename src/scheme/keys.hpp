// The keys of a scheme string: one table says how each is read, written and defaulted.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>

#include "scheme/catalog.hpp"
#include "scheme/spec.hpp"

namespace fp4lab::detail {

struct Key {
  std::string_view name;
  std::string_view help{};
  /// In place of `help`, where the values come from the catalog.
  std::string (*choices)() = nullptr;
  void (*read)(SchemeSpec& spec, std::string_view text);
  std::string (*write)(const SchemeSpec& spec);
  /// Sets the value that the key takes when it is left out. Null if that is simply the
  /// preset's value, whatever the other keys say.
  void (*set_default)(SchemeSpec& spec) = nullptr;
  /// Whether the key has an effect in this scheme. Null if it always has.
  bool (*acts)(const SchemeSpec& spec) = nullptr;
  /// Printed when it differs from the preset's, even if other keys imply the change.
  bool shown_when_implied = false;
};

/// In canonical order.
std::span<const Key> keys();

/// The keys that a scheme string names.
using GivenKeys = std::set<std::string_view>;

/// Gives every other key the value that fits.
void set_defaults(SchemeSpec& spec, const GivenKeys& given);

/// The named preset with every default set. Throws SchemeError for an unknown name.
SchemeSpec preset_spec(std::string_view name);

}  // namespace fp4lab::detail
