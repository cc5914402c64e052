#include "report/html/markup.hpp"

#include <algorithm>

#include "report/text.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

constexpr int kLongestText = 2000;

std::string with_entities(std::string_view text, std::string_view breaks_after = "") {
  std::string source;
  for (const char letter : text) {
    if (std::string_view("&<>\"").find(letter) != std::string_view::npos) {
      source += fmt::format("&#{};", int{letter});
    } else {
      source += letter;
    }
    if (breaks_after.find(letter) != std::string_view::npos) source += "<wbr>";
  }
  return source;
}

}  // namespace

Markup escaped(std::string_view text) {
  return {with_entities(elide(printable(text), kLongestText))};
}

Markup breakable(std::string_view name) {
  constexpr int kLongestName = 400;
  return {with_entities(elide(printable(name), kLongestName), ":,/")};
}

Markup note(std::string_view text) {
  return text.empty() ? Markup() : markup("<p class=note>{}</p>\n", text);
}

Markup preformatted(std::string_view text) {
  constexpr std::size_t kMostBytes = 100'000;
  if (text.empty()) return {};
  Markup lines;
  while (!text.empty() && lines.source.size() < kMostBytes) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    std::string line(text.substr(0, end));
    std::ranges::replace(line, '\t', ' ');
    lines += Markup{with_entities(printable(line.substr(0, kMostBytes))) + '\n'};
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return markup("<pre>{}{}</pre>\n", lines, text.empty() ? "" : "…");
}

Markup bullets(const std::vector<std::string>& items) {
  constexpr std::int64_t kMost = 50;
  Markup list;
  for (std::int64_t i = 0; i < std::min(std::ssize(items), kMost); ++i) {
    list += markup("<li>{}</li>\n", items[i]);
  }
  if (std::ssize(items) > kMost) {
    list += markup("<li>and {} more</li>\n", text::with_commas(std::ssize(items) - kMost));
  }
  return items.empty() ? list : markup("<ul>\n{}</ul>\n", list);
}

}  // namespace fp4lab::report::html
