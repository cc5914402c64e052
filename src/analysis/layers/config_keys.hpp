// The members of a Hugging Face config.json, under the several names that models give them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "io/json.hpp"

namespace fp4lab::detail {

/// Each reader takes the first of its names that is present and not null, and throws InputError
/// if the value is of the wrong kind.
class ConfigKeys {
 public:
  using Names = std::initializer_list<std::string_view>;

  /// A nested text model, if there is one, is read in place of the whole.
  explicit ConfigKeys(io::JsonObject members);

  [[nodiscard]] const io::JsonObject& members() const { return members_; }
  [[nodiscard]] const io::Json* find(std::string_view name) const;

  /// From 0 to 2^24.
  [[nodiscard]] std::optional<std::int64_t> size(Names names) const;
  /// Also throws if it is missing or 0. `what` says what it is the size of.
  [[nodiscard]] std::int64_t required(std::string_view what, Names names) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view name) const;
  /// In lower case and without spaces; empty if it is missing.
  [[nodiscard]] std::string text(Names names) const;
  [[nodiscard]] const io::JsonArray& list(std::string_view name) const;

 private:
  io::JsonObject members_;
};

}  // namespace fp4lab::detail
