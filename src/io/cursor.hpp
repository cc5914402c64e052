#pragma once

#include <cstdint>
#include <string_view>

#include "fp4lab/error.hpp"

namespace fp4lab::io {

/// The unsigned little-endian number in up to eight bytes.
inline std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

/// Takes bytes from the front, and throws InputError where there are too few.
class Cursor {
 public:
  /// `lack` is that error's message.
  Cursor(std::string_view bytes, const char* lack) : rest_(bytes), lack_(lack) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) throw InputError(lack_);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// Unsigned and little-endian.
  std::uint64_t number(std::size_t bytes) { return little_endian(take(bytes)); }

  /// Without its end.
  std::string_view line() {
    const std::string_view taken = take(rest_.find('\n'));
    take(1);
    return taken;
  }

 private:
  std::string_view rest_;
  const char* lack_;
};

}  // namespace fp4lab::io
