#include "analysis/layers/config_keys.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "fp4lab/error.hpp"
#include "scheme/words.hpp"

namespace fp4lab::detail {
namespace {

template <class T>
const T& of_kind(const io::Json& value, std::string_view name, std::string_view kind) {
  if (const T* held = value.as<T>()) return *held;
  throw InputError(fmt::format("'{}' is {:.40}, which is not {}", name, io::dump(value), kind));
}

}  // namespace

ConfigKeys::ConfigKeys(io::JsonObject members) : members_(std::move(members)) {
  for (const char* name : {"thinker_config", "text_config", "llm_config", "language_config"}) {
    const io::Json* nested = find(name);
    if (nested == nullptr) continue;
    io::JsonObject inner = of_kind<io::JsonObject>(*nested, name, "an object");
    // Some models keep these outside; the inner ones come first, and so win.
    for (const char* shared : {"vocab_size", "is_encoder_decoder", "tie_word_embeddings"}) {
      if (const io::Json* outer = find(shared)) inner.emplace_back(shared, *outer);
    }
    members_ = std::move(inner);
  }
}

const io::Json* ConfigKeys::find(std::string_view name) const {
  for (const auto& [key, value] : members_) {
    if (key == name && value.as<std::monostate>() == nullptr) return &value;
  }
  return nullptr;
}

std::optional<std::int64_t> ConfigKeys::size(Names names) const {
  constexpr std::int64_t kLargest = 1 << 24;  // so that no product of two sizes overflows
  for (const std::string_view name : names) {
    const io::Json* value = find(name);
    if (value == nullptr) continue;
    const double* real = value->as<double>();
    const double number =
        real != nullptr ? *real
                        : static_cast<double>(of_kind<std::int64_t>(*value, name, "a number"));
    if (number >= 0 && number <= kLargest && number == std::floor(number)) {
      return static_cast<std::int64_t>(number);
    }
    throw InputError(fmt::format("'{}' is {}, which is not a whole number from 0 to {}", name,
                                 io::dump(*value), kLargest));
  }
  return std::nullopt;
}

std::int64_t ConfigKeys::required(std::string_view what, Names names) const {
  const std::optional<std::int64_t> number = size(names);
  if (number > 0) return *number;
  throw InputError(fmt::format("cannot size the model: {} ({}) is {}", what,
                               fmt::join(names.begin(), names.end(), " or "),
                               number ? "0" : "missing"));
}

std::optional<bool> ConfigKeys::flag(std::string_view name) const {
  const io::Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  return of_kind<bool>(*value, name, "true or false");
}

std::string ConfigKeys::text(Names names) const {
  for (const std::string_view name : names) {
    const io::Json* value = find(name);
    if (value != nullptr) return normalized(of_kind<std::string>(*value, name, "a string"));
  }
  return "";
}

const io::JsonArray& ConfigKeys::list(std::string_view name) const {
  static const io::JsonArray kNone;
  const io::Json* value = find(name);
  return value == nullptr ? kNone : of_kind<io::JsonArray>(*value, name, "a list");
}

}  // namespace fp4lab::detail
