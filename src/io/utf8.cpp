#include "io/utf8.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>

namespace fp4lab::io {
namespace {

std::optional<char32_t> decode_sequence(std::string_view text, std::size_t length) {
  if (length < 2 || length > 4 || length > text.size()) return std::nullopt;
  char32_t code = static_cast<unsigned char>(text[0]) & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xC0U) != 0x80U) return std::nullopt;
    code = (code << 6) | (byte & 0x3FU);
  }
  constexpr std::array<char32_t, 3> kSmallest = {0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kSmallest[length - 2] || code > 0x10FFFF || surrogate) return std::nullopt;
  return code;
}

}  // namespace

Character take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  const auto code = length == 0 ? std::optional<char32_t>(lead) : decode_sequence(text, length);
  const Character character = {text.substr(0, code && length > 0 ? length : 1), code};
  text.remove_prefix(character.bytes.size());
  return character;
}

std::string valid_utf8(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = take_character(text);
    if (character.code) {
      result += character.bytes;
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(character.bytes[0]));
    }
  }
  return result;
}

}  // namespace fp4lab::io
