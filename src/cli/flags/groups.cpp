#include "cli/flags/groups.hpp"

#include <fmt/format.h>

#include <numeric>

#include "cli/flags/flags.hpp"
#include "cli/terminal.hpp"
#include "io/context.hpp"
#include "io/integers.hpp"
#include "scheme/suggest.hpp"

namespace fp4lab::cli {
namespace {

constexpr std::string_view kStacked = "stacked";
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
  return value.starts_with(kEnds) ? value.substr(kEnds.size()) : value;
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

std::optional<std::string> rows_left_out(const Groups& groups, const Shape& shape,
                                         const std::string& name) {
  const std::int64_t all = shape.empty() ? 1
                                         : std::reduce(shape.begin(), shape.end() - 1,
                                                       std::int64_t{1}, std::multiplies());
  const std::int64_t taken =
      !groups.valid_rows.empty() ? std::reduce(groups.valid_rows.begin(), groups.valid_rows.end())
      : groups.offsets.empty()   ? all
                                 : groups.offsets.back() - groups.offsets.front();
  if (taken == all) return std::nullopt;
  return fmt::format("{} of the {} rows of '{}' are in no group, and are left out", all - taken,
                     all, name);
}

}  // namespace fp4lab::cli
