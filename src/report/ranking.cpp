#include "report/ranking.hpp"

#include <algorithm>
#include <numeric>
#include <string_view>

namespace fp4lab::report {
namespace {

/// Pads every number with zeros, after which plain comparison gives the natural order.
std::string natural_key(std::string_view name) {
  constexpr std::size_t kDigits = 20;
  std::string key;
  while (!name.empty()) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits > 0 && digits < kDigits) key.append(kDigits - digits, '0');
    const std::size_t length = std::max<std::size_t>(digits, 1);
    key += name.substr(0, length);
    name.remove_prefix(length);
  }
  return key;
}

template <class KeyOf>
Order ascending(std::size_t count, const KeyOf& key_of) {
  std::vector<decltype(key_of(0))> keys;
  keys.reserve(count);
  for (std::size_t i = 0; i < count; ++i) keys.push_back(key_of(i));
  Order order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&keys](std::size_t a, std::size_t b) { return keys[a] < keys[b]; });
  return order;
}

}  // namespace

Order worst_first(std::size_t count, const std::function<double(std::size_t)>& badness) {
  return ascending(count, [&badness](std::size_t i) { return -badness(i); });
}

Order by_name(const std::vector<std::string>& names) {
  return ascending(names.size(), [&names](std::size_t i) { return natural_key(names[i]); });
}

}  // namespace fp4lab::report
