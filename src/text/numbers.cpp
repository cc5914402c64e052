#include "text/numbers.hpp"

#include <fmt/format.h>

#include <cmath>

namespace fp4lab::text {

std::string fixed(double number) {
  return std::isnan(number) ? "-" : fmt::format("{:.2f}", number);
}

std::string with_sign(double number) {
  return number > 0 ? '+' + fixed(number) : fixed(number);
}

std::string scientific(double number) {
  if (number == 0) return "0";
  if (!std::isfinite(number)) return fixed(number);
  const std::string text = fmt::format("{:.2e}", number);
  const std::size_t exponent = text.find('e') + 1;
  return text.substr(0, exponent) + std::to_string(std::stoi(text.substr(exponent)));
}

std::string percent(double share) {
  if (std::isnan(share)) return "-";
  if (share == 0) return "0%";
  return share > 0 && share < 0.00005 ? "<0.01%" : fixed(100 * share) + "%";
}

std::string with_commas(std::int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > (number < 0 ? 1 : 0); at -= 3) text.insert(at, ",");
  return text;
}

std::string counted(std::int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

std::string byte_size(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes);
  for (const char* unit : {"kB", "MB", "GB"}) {
    size /= 1000;
    if (size < 999.95) return fmt::format("{:.1f} {}", size, unit);
  }
  return fmt::format("{:.1f} TB", size / 1000);
}

std::string exact(float number) {
  return std::isnan(number) ? "nan" : fmt::format("{}", number);
}

std::string bit_fields(const numeric::Format& format, std::uint32_t code) {
  std::string text;
  for (int bit = numeric::total_bits(format) - 1; bit >= 0; --bit) {
    text += ((code >> bit) & 1U) != 0 ? '1' : '0';
    const bool ends_field = bit == numeric::magnitude_bits(format) || bit == format.mantissa_bits;
    if (ends_field && bit > 0 && format.encoding != numeric::Encoding::integer) text += ' ';
  }
  return text;
}

}  // namespace fp4lab::text
