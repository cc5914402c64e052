#include "scheme/suggest.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace fp4lab::detail {
namespace {

std::string phrase(std::string_view name) {
  return "; did you mean '" + std::string(name) + "'?";
}

bool same_letter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

/// Edits that turn `a` into `b`; swapping two neighbours counts as one.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> before(b.size() + 1);
  std::vector<std::size_t> last(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(last.begin(), last.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = same_letter(a[i - 1], b[j - 1]) ? 0 : 1;
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + change});
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
    before.swap(last);
    last.swap(row);
  }
  return last[b.size()];
}

}  // namespace

std::string suggestion(std::string_view typed, std::span<const std::string_view> choices) {
  constexpr std::size_t kLongestName = 256;
  if (typed.empty() || typed.size() > kLongestName) return "";
  const auto longer =
      std::ranges::find_if(choices, [&](auto choice) { return choice.starts_with(typed); });
  if (typed.size() >= 3 && longer != choices.end()) return phrase(*longer);
  std::size_t too_far = std::min<std::size_t>(typed.size() / 3, 5) + 2;
  std::string_view nearest;
  for (const std::string_view choice : choices) {
    if (choice.size() >= typed.size() + too_far) continue;
    const std::size_t distance = edit_distance(typed, choice);
    if (distance < too_far) {
      too_far = distance;
      nearest = choice;
    }
  }
  return nearest.empty() ? "" : phrase(nearest);
}

}  // namespace fp4lab::detail
