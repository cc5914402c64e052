// TOML values that know their lines. It keeps the heavy parser in one file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fp4lab/error.hpp"

namespace fp4lab::study {

/// A fault in a study file. The message has neither the file nor the line.
struct Mistake : InputError {
  Mistake(int at, const std::string& cause) : InputError(cause), line(at) {}
  int line;
};

struct Node {
  struct List {};
  struct Table {};

  int line = 1;
  std::string key{};  // that it stands under; an item has its list's
  std::variant<std::monostate, std::string, std::int64_t, double, List, Table> value{};
  std::vector<Node> items{};  // of a list or a table, in the order of the file

  [[noreturn]] void refuse(const std::string& cause) const { throw Mistake(line, cause); }

  /// Null if the table has no such key.
  [[nodiscard]] const Node* find(std::string_view name) const;
  /// The items of a list, or else this value alone.
  [[nodiscard]] std::vector<Node> one_or_more() const;

  /// These throw Mistake for a value of another kind, or outside the range.
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] std::int64_t integer(std::int64_t lowest, std::int64_t highest) const;
  [[nodiscard]] double number(double above, double highest) const;
  [[nodiscard]] std::size_t choice(const std::vector<std::string_view>& choices) const;
  /// `what` names the table in the message, as "an input".
  void require_keys(std::string_view what, const std::vector<std::string_view>& known) const;
};

/// Throws Mistake.
Node parse_toml(std::string_view text);

}  // namespace fp4lab::study
