#include "cli/flags/groups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "cli/flags/flags.hpp"
#include "cli/terminal.hpp"
#include "io/context.hpp"
#include "io/integers.hpp"
#include "scheme/suggest.hpp"
#include "tensor/groups.hpp"
#include "tensor/index.hpp"

namespace fp4lab::cli {
namespace {

constexpr std::string_view kStacked = "stacked";
constexpr std::string_view kStarts = "starts:";
constexpr std::string_view kEnds = "ends:";

std::vector<std::int64_t> read_list(const std::string& text, const Checkpoint* checkpoint) {
  if (auto numbers = parse_integers(text)) return *std::move(numbers);
  if (checkpoint != nullptr && checkpoint->contains(text))
    return io::read_integers(*checkpoint, text);
  if (std::error_code ignored; std::filesystem::exists(text, ignored)) {
    const Checkpoint file(text);
    if (file.entries().size() != 1) throw InputError(text + " must hold exactly one tensor");
    return io::read_integers(file, file.entries().front().name);
  }
  if (checkpoint == nullptr)
    throw InputError(fmt::format("'{}' is not a list of whole numbers or a file", text));
  std::vector<std::string_view> names = {kStacked};
  for (const Entry& entry : checkpoint->entries()) names.emplace_back(entry.name);
  throw InputError(fmt::format("'{}' is not a list of whole numbers, a file or an entry of {}{}",
                               text, checkpoint->path().string(), detail::suggestion(text, names)));
}

}  // namespace

std::string list_name(const std::string& value) {
  for (const std::string_view prefix : {kStarts, kEnds}) {
    if (value.starts_with(prefix)) return value.substr(prefix.size());
  }
  return value;
}

void check_group_flags(const Arguments& arguments) {
  if (arguments.has(kValidRows) && !arguments.has(kGroups)) {
    throw InputError("--valid-rows needs --groups");
  }
}

std::optional<Groups> read_groups(const Arguments& arguments, const Checkpoint* checkpoint) {
  check_group_flags(arguments);
  if (!arguments.has(kGroups)) return std::nullopt;
  const auto list_of = [&](const Flag& flag, const std::string& text) {
    return io::with_context(flag.name, [&] {
      std::vector<std::int64_t> list = read_list(text, checkpoint);
      if (list.empty()) throw InputError("the list is empty");
      return list;
    });
  };
  Groups groups;
  if (const std::string text = *arguments.one(kGroups); text.starts_with(kEnds)) {
    groups.offsets = list_of(kGroups, list_name(text));
    groups.offsets.insert(groups.offsets.begin(), 0);
  } else if (text.starts_with(kStarts)) {
    groups.offsets = list_of(kGroups, list_name(text));
    groups.offsets.push_back(detail::kLastRow);
  } else if (text != kStacked) {
    groups.offsets = list_of(kGroups, text);
    if (groups.offsets.front() > 0) {
      print_note(
          "the offsets do not start at 0, so they are taken as the end of each group; write "
          "--groups ends:" +
          text + " to have that hold when the first group is empty");
      groups.offsets.insert(groups.offsets.begin(), 0);
    }
  }
  if (arguments.has(kValidRows))
    groups.valid_rows = list_of(kValidRows, *arguments.one(kValidRows));
  return groups;
}

Groups fit_groups(Groups groups, const Arguments& arguments, const Shape& shape,
                  std::optional<std::int64_t> experts) {
  const std::string text = *arguments.one(kGroups);
  if (text != list_name(text) || std::ssize(groups.offsets) != experts) return groups;
  const std::int64_t rows = detail::folded(shape).rows;
  if (groups.offsets.back() == rows) {
    throw InputError(
        fmt::format("--groups: as bounds, the list gives {0} groups for {1} experts. It may hold "
                    "their starts, with the last one empty, or "
                    "their ends, with the first one empty; write starts:{2} or ends:{2}",
                    *experts - 1, *experts, text));
  }
  groups.offsets.push_back(rows);
  return groups;
}

std::optional<std::string> rows_left_out(const Groups& groups, const Shape& shape,
                                         const std::string& name) {
  const std::int64_t all = detail::folded(shape).rows;
  const std::int64_t taken =
      !groups.valid_rows.empty() ? std::reduce(groups.valid_rows.begin(), groups.valid_rows.end())
      : groups.offsets.empty()   ? all
                                 : std::min(groups.offsets.back(), all) - groups.offsets.front();
  if (taken == all) return std::nullopt;
  return fmt::format(
      "{} of the {} rows of '{}' are in no group, and are left out{}", all - taken, all, name,
      groups.valid_rows.empty() ? "; the last offset is an end, unless the list follows 'starts:'"
                                : "");
}

}  // namespace fp4lab::cli
