#include "cli/flags/flags.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "io/context.hpp"
#include "io/quantized_format.hpp"
#include "scheme/suggest.hpp"
#include "scheme/values.hpp"

namespace fp4lab::cli {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace

std::optional<std::vector<std::int64_t>> parse_integers(std::string_view text) {
  if ((text.starts_with('[') && text.ends_with(']')) ||
      (text.starts_with('(') && text.ends_with(')'))) {
    text = text.substr(1, text.size() - 2);
  }
  std::vector<std::int64_t> numbers;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t comma = std::min(text.find(',', start), text.size());
    const std::string_view item = trimmed(text.substr(start, comma - start));
    const char* end = item.data() + item.size();
    const auto result = std::from_chars(item.data(), end, numbers.emplace_back());
    if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
    start = comma + 1;
  }
  return numbers;
}

std::optional<std::int64_t> integer_value(const Arguments& arguments, const Flag& flag,
                                          std::int64_t lowest, std::int64_t highest) {
  const std::optional<std::string> text = arguments.one(flag);
  if (!text) return std::nullopt;
  const auto numbers = parse_integers(*text);
  if (!numbers || numbers->size() != 1 || numbers->front() < lowest || numbers->front() > highest) {
    throw InputError(fmt::format("{} takes a whole number from {} to {}, not '{}'", flag.name,
                                 lowest, highest, *text));
  }
  return numbers->front();
}

int thread_count(const Arguments& arguments) {
  constexpr int kMostThreads = 1024;
  return static_cast<int>(integer_value(arguments, kThreads, 0, kMostThreads).value_or(0));
}

std::optional<std::size_t> choice_value(const Arguments& arguments, const Flag& flag,
                                        std::initializer_list<std::string_view> choices) {
  const std::optional<std::string> text = arguments.one(flag);
  if (!text) return std::nullopt;
  const auto* found = std::ranges::find(choices, detail::normalized(*text));
  if (found != choices.end()) return found - choices.begin();
  throw InputError(fmt::format("{}: '{}' is not one of {}{}", flag.name, *text,
                               fmt::join(choices.begin(), choices.end(), ", "),
                               detail::suggestion(*text, choices)));
}

std::optional<ScaleLayout> scale_layout(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.one(kScaleLayout);
  if (!name) return std::nullopt;
  return io::with_context(kScaleLayout.name, [&name] { return io::parse_layout(*name); });
}

std::optional<DType> dtype_value(const Arguments& arguments, const Flag& flag) {
  constexpr std::array kTypes = {DType::f32, DType::bf16, DType::f16};
  const auto choice = choice_value(arguments, flag, {"f32", "bf16", "f16"});
  return choice ? std::optional(kTypes.at(*choice)) : std::nullopt;
}

std::optional<Shape> shape_value(const Arguments& arguments, const Flag& flag) {
  std::optional<std::string> text = arguments.one(flag);
  if (!text) return std::nullopt;
  std::ranges::replace(*text, 'x', ',');
  std::optional<Shape> shape = parse_integers(*text);
  if (!shape || shape->empty() || std::ranges::min(*shape) < 0) {
    throw InputError(
        fmt::format("{} takes sizes such as 128,256, not '{}'", flag.name, *arguments.one(flag)));
  }
  return shape;
}

std::optional<double> share_value(const Arguments& arguments, const Flag& flag) {
  const std::optional<std::string> text = arguments.one(flag);
  if (!text) return std::nullopt;
  const bool is_percent = text->ends_with('%');
  const double number =
      parse_number(text->substr(0, text->size() - (is_percent ? 1 : 0))).value_or(-1);
  const double share = is_percent ? number / 100 : number;
  if (share >= 0 && share <= 1) return share;
  throw InputError(
      fmt::format("{} takes a share from 0 to 1, such as 15% or 0.15, not '{}'", flag.name, *text));
}

std::optional<double> parse_number(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return end != text.c_str() && *end == '\0' ? std::optional(number) : std::nullopt;
}

int status_of(Verdict verdict, const Arguments& arguments) {
  const Verdict worst_allowed = arguments.has(kStrict) ? Verdict::exact : Verdict::close;
  return verdict <= worst_allowed ? kSuccess : kCheckFailed;
}

}  // namespace fp4lab::cli
