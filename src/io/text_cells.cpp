#include "io/text_cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

namespace fp4lab::io {
namespace {

constexpr std::string_view kUnicodeMinus = "\xE2\x88\x92";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::size_t kLongestNumber = 400;  // 1e308 in %f has 316 characters

bool is_blank(char letter) {
  return letter == ' ' || letter == '\t';
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view trimmed(std::string_view text) {
  while (take(text, " ") || take(text, "\t") || take(text, kNoBreakSpace)) {
  }
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(kNoBreakSpace))) {
    text.remove_suffix(is_blank(text.back()) ? 1 : kNoBreakSpace.size());
  }
  return text;
}

/// The first letter outside quotes that `is_wanted` accepts, or the end.
template <class Wanted>
std::size_t find_unquoted(std::string_view text, const Wanted& is_wanted) {
  bool is_quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    is_quoted = is_quoted != (text[at] == '"');
    if (!is_quoted && is_wanted(text[at])) return at;
  }
  return text.size();
}

/// These begin like a comment, and must not hide the rest of their row.
bool is_spreadsheet_error(std::string_view text) {
  return std::ranges::any_of(
      std::array{"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"},
      [text](const char* error) { return text.starts_with(error); });
}

/// For a number beyond the range of a double, which from_chars does not round.
double extreme(std::string_view digits, bool is_hex) {
  const std::size_t exponent = digits.find_first_of(is_hex ? "pP" : "eE");
  const bool is_tiny = exponent == std::string_view::npos
                           ? digits.find_first_not_of('0') == digits.find('.')
                           : digits.substr(exponent + 1).starts_with('-');
  return is_tiny ? 0 : std::numeric_limits<double>::infinity();
}

std::optional<double> parse_magnitude(std::string_view digits) {
  // 0x3f80 may be a float's bits, so a hexadecimal number needs the exponent that %a prints.
  const bool is_hex = digits.find_first_of("pP") != std::string_view::npos &&
                      (take(digits, "0x") || take(digits, "0X"));
  if (digits.empty() || digits.front() == '-') return std::nullopt;
  double number = 0;
  const char* end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, number,
                                      is_hex ? std::chars_format::hex : std::chars_format::general);
  if (result.ptr != end) return std::nullopt;
  return result.ec == std::errc() ? number : extreme(digits, is_hex);
}

void append_utf8(std::string& text, int code) {
  constexpr std::array kLeads = {0, 0xC0, 0xE0, 0xF0};
  int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads.at(trailing) | code >> 6 * trailing);
  while (trailing-- > 0) text += static_cast<char>(0x80 | (code >> 6 * trailing & 0x3F));
}

}  // namespace

std::string_view plain_text(std::string_view bytes, std::string& buffer) {
  const bool is_big_endian = take(bytes, "\xFE\xFF");
  if (!is_big_endian && !take(bytes, "\xFF\xFE")) {
    take(bytes, "\xEF\xBB\xBF");
    return bytes;
  }
  const auto unit = [&](std::size_t at) {
    const auto byte = [&](bool second) {
      return static_cast<unsigned char>(bytes[at + (second ? 1 : 0)]);
    };
    return at + 1 < bytes.size() ? byte(!is_big_endian) << 8 | byte(is_big_endian) : 0;
  };
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    int code = unit(at);
    if ((code & 0xFC00) == 0xD800 && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(buffer, code);
  }
  return buffer;
}

std::string_view take_line(std::string_view& text) {
  const auto* end =
      std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  const std::string_view line = text.substr(0, end - text.begin());
  text.remove_prefix(line.size());
  // Python's csv module ends lines with "\r\r\n" on Windows, which adds only an empty line.
  if (!take(text, "\r\n") && !text.empty()) text.remove_prefix(1);
  return line;
}

std::string_view without_comment(std::string_view line) {
  const std::size_t hash = line.find('#');
  const bool is_comment = hash != std::string_view::npos &&
                          !is_spreadsheet_error(line.substr(hash)) &&
                          (hash == 0 || is_blank(line[hash - 1]));
  if (is_comment) line = line.substr(0, hash);
  return trimmed(line).empty() ? "" : line;
}

void split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells) {
  cells.clear();
  const auto separates = [separator](char letter) {
    return separator == ' ' ? is_blank(letter) : letter == separator;
  };
  while (true) {
    if (separator == ' ') line = trimmed(line);
    const std::size_t end = find_unquoted(line, separates);
    cells.push_back(trimmed(line.substr(0, end)));
    if (end == line.size()) return;
    line.remove_prefix(end + 1);
  }
}

std::string_view unquoted(std::string_view cell) {
  const bool is_quoted = cell.size() >= 2 && cell.front() == '"' && cell.back() == '"';
  return is_quoted ? trimmed(cell.substr(1, cell.size() - 2)) : cell;
}

std::optional<double> parse_cell(std::string_view cell, char decimal_mark) {
  cell = unquoted(cell);
  if (cell == "NA" || cell == "#N/A") return std::numeric_limits<double>::quiet_NaN();
  const bool is_negative = take(cell, "-") || take(cell, kUnicodeMinus);
  if (!is_negative) take(cell, "+");
  if (cell.size() > kLongestNumber) return std::nullopt;
  if (decimal_mark == ',' && cell.find('.') != std::string_view::npos) return std::nullopt;
  std::optional<double> number = parse_magnitude(cell);
  if (!number) {  // perhaps with a decimal comma, or with Fortran's exponent
    std::string respelt(cell);
    std::ranges::replace(respelt, decimal_mark, '.');
    std::ranges::replace(respelt, 'D', 'e');
    number = parse_magnitude(respelt);
  }
  return number && is_negative ? -*number : number;
}

}  // namespace fp4lab::io
