#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "fp4lab/error.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"

namespace fp4lab::io {
namespace {

/// Receives the parser's events and builds one top-level member at a time.
class MemberBuilder {
 public:
  explicit MemberBuilder(const std::function<void(std::string, Json)>& visit) : visit_(visit) {}

  bool null() { return add({}); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(std::int64_t number) { return add(number); }
  bool number_unsigned(std::uint64_t number) {
    const bool fits = number <= std::numeric_limits<std::int64_t>::max();
    return add(fits ? Json(static_cast<std::int64_t>(number)) : Json(static_cast<double>(number)));
  }
  bool number_float(double number, const std::string& /*text*/) { return add(number); }
  bool string(std::string& text) { return add(text); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_object(std::size_t /*size*/) { return open(JsonObject{}); }
  bool start_array(std::size_t /*size*/) {
    require_parent();
    return open(JsonArray{});
  }
  bool key(std::string& text) {
    open_.back().key = text;
    return true;
  }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    throw InputError(fmt::format("not valid JSON at byte {}", position));
  }

 private:
  struct Level {
    Json container;
    std::string key;
  };

  void require_parent() const {
    if (open_.empty()) throw InputError("not a JSON object");
  }

  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth) {
      throw InputError(fmt::format("JSON nested more than {} levels deep", kMaxJsonDepth));
    }
    open_.push_back({std::move(container), {}});
    return true;
  }

  bool close() {
    Json finished = std::move(open_.back().container);
    open_.pop_back();
    return open_.empty() || add(std::move(finished));
  }

  bool add(Json item) {
    require_parent();
    if (++values_ > kMaxJsonValues) {
      throw InputError(fmt::format("more than {} JSON values in one member", kMaxJsonValues));
    }
    Level& parent = open_.back();
    if (open_.size() == 1) {
      values_ = 0;
      visit_(std::move(parent.key), std::move(item));
    } else if (auto* items = std::get_if<JsonArray>(&parent.container.value)) {
      items->push_back(std::move(item));
    } else {
      std::get<JsonObject>(parent.container.value)
          .emplace_back(std::move(parent.key), std::move(item));
    }
    return true;
  }

  const std::function<void(std::string, Json)>& visit_;
  std::vector<Level> open_;
  std::size_t values_ = 0;
};

}  // namespace

void parse_members(std::string_view text, const std::function<void(std::string, Json)>& visit) {
  MemberBuilder builder(visit);
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
}

}  // namespace fp4lab::io
