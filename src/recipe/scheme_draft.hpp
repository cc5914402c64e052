// A scheme string taken apart, so that single keys can be changed before it is parsed.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "fp4lab/scheme.hpp"
#include "scheme/words.hpp"

namespace fp4lab::detail {

struct SchemeDraft {
  std::string preset{};
  std::map<std::string, std::string> keys{};

  /// Switching the Hadamard transform off takes its signs with it.
  void set(std::string_view key, std::string_view value);
  /// Throws SchemeError.
  [[nodiscard]] Scheme parsed() const;
};

/// `text` must be well formed, as a canonical name is.
SchemeDraft draft_of(std::string_view text);

}  // namespace fp4lab::detail
