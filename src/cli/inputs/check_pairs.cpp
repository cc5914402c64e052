#include "cli/inputs/check_pairs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/flags/flags.hpp"
#include "cli/flags/groups.hpp"
#include "cli/flags/name_filter.hpp"
#include "cli/inputs/inputs.hpp"
#include "cli/terminal.hpp"
#include "io/context.hpp"
#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::cli {
namespace {

bool is_part_name(const std::string& name) {
  return std::ranges::any_of(
      std::array{"codes", "scales", "tensor_scale", "amax", "global_scale"},
      [&](const std::string& part) { return name == part || name.ends_with("." + part); });
}

TensorView moved_view(const Part& part, std::optional<int> axis) {
  const TensorView view = part.view();
  return io::with_context(part.origin, [&] { return with_axis_last(view, axis); });
}

/// The axis that `quantize` moved, from the end, so that a group's serves for its whole tensor.
std::optional<int> dumped_axis(const Parts& dump, const std::string& tensor) {
  if (dump.file() == nullptr) return std::nullopt;
  for (const std::string& name : {tensor, tensor + "[0]"}) {
    if (const std::optional<int> axis = io::recorded_axis(*dump.file(), name))
      return *axis - static_cast<int>(io::read_record(*dump.file(), name)->shape.size());
  }
  return std::nullopt;
}

/// With one tensor on each side, names need not agree.
std::optional<DumpPair> lone_pair(const NamedInput& input, Parts& dump, bool is_other_file) {
  if (dump.contains("codes")) return DumpPair{&input, ""};
  if (dump.file() == nullptr) return std::nullopt;
  const std::vector<std::string> names = quantized_names(*dump.file());
  if (names.size() == 1) return DumpPair{&input, names[0] + "."};
  const std::vector<Entry>& entries = dump.file()->entries();
  if (!is_other_file || entries.size() != 1) return std::nullopt;
  if (io::stored_type(entries[0].type).dtype) return DumpPair{&input, entries[0].name, true};
  dump.bind("codes", entries[0].name);
  return DumpPair{&input, ""};
}

/// Flags name the dump of one tensor, with all its groups.
std::vector<DumpPair> pair_with_flags(const std::vector<NamedInput>& inputs, bool has_values) {
  const auto tensor = [](const NamedInput& input) {
    return input.whole ? input.whole->name : input.name;
  };
  std::vector<DumpPair> pairs;
  for (const NamedInput& input : inputs) {
    if (tensor(input) != tensor(inputs[0])) {
      throw InputError(fmt::format(
          "several tensors are selected for one dump; choose one, as with --tensors '{}'",
          tensor(inputs[0])));
    }
    pairs.push_back({&input, has_values ? "values" : "", has_values, input.whole.has_value()});
  }
  return pairs;
}

}  // namespace

std::vector<NamedInput> read_inputs(Parts& input, const Parts& dump, const Arguments& arguments) {
  const bool lists_are_dumped =
      arguments.has(kGroups) && dump.contains(list_name(*arguments.one(kGroups)));
  const std::optional<Groups> groups =
      read_groups(arguments, lists_are_dumped ? dump.file() : input.file());
  std::vector<NamedInput> wholes;
  const std::optional<int> axis = block_axis(arguments);
  for (const Entry& entry : input.file()->entries()) {
    const bool is_dumped =
        dump.file() == input.file() && std::ranges::count(dump.named_entries(), entry.name) > 0;
    if (!io::stored_type(entry.type).dtype || is_dumped || is_part_name(entry.name)) continue;
    wholes.push_back({entry.name, moved_view(input.read(entry.name),
                                             axis ? axis : dumped_axis(dump, entry.name))});
  }

  NameFilter filter(arguments.all(kTensors));
  std::vector<NamedInput> chosen;
  std::vector<std::string_view> names;
  for (const NamedInput& whole : wholes) {
    names.emplace_back(whole.name);
    if (!groups || (groups->offsets.empty() && whole.view.shape().size() < 3)) {
      if (filter.selects(whole.name)) chosen.push_back(whole);
    } else if (filter.may_select_group_of(whole.name)) {
      const auto views = io::with_context(io::tensor_context(input.source(), whole.name),
                                          [&] { return split_groups(whole.view, *groups); });
      for (std::size_t g = 0; g < views.size(); ++g) {
        if (const std::string name = fmt::format("{}[{}]", whole.name, g); filter.selects(name))
          chosen.push_back({name, views[g], Whole{whole.name, whole.view.shape(), *groups, g}});
      }
    }
  }
  filter.require_every_pattern_used(names);
  if (chosen.empty())
    throw InputError(input.source() +
                     ": there is no F32, BF16, F16 or F64 tensor to check; if integers hold the "
                     "bits of floats, name their type with --dtype");
  return chosen;
}

std::vector<DumpPair> pair_up(const std::vector<NamedInput>& inputs, Parts& dump,
                              bool is_other_file) {
  if (dump.is_bound("codes") && dump.is_bound("values"))
    throw InputError("--values stands in place of the codes, so give one of them");
  if (dump.is_bound("codes") || dump.is_bound("values")) {
    return pair_with_flags(inputs, dump.is_bound("values"));
  }
  std::vector<DumpPair> pairs;
  std::vector<std::string> notes;
  for (const NamedInput& input : inputs) {
    if (dump.contains(input.name + io::kCodesSuffix)) {
      pairs.push_back({&input, input.name + "."});
    } else if (is_other_file && dump.contains(input.name)) {
      pairs.push_back({&input, input.name, true});
    } else if (input.whole && dump.contains(input.whole->name + io::kCodesSuffix)) {
      pairs.push_back({&input, input.whole->name + ".", false, true});
    } else if (input.whole && is_other_file && dump.contains(input.whole->name)) {
      pairs.push_back({&input, input.whole->name, true, true});
    } else {
      notes.push_back(fmt::format("the dump has nothing for '{}'", input.name));
    }
  }
  if (pairs.empty() && inputs.size() == 1) {
    if (const std::optional<DumpPair> pair = lone_pair(inputs[0], dump, is_other_file))
      return {*pair};
  }
  if (pairs.empty()) {
    throw InputError(fmt::format(
        "{0}: there is no '{1}.codes'{2}; name the parts with --codes and --scales, or with "
        "--values",
        dump.source(), inputs[0].name, is_other_file ? " and no '" + inputs[0].name + "'" : ""));
  }
  print_notes(notes, "tensors are not in it");
  return pairs;
}

}  // namespace fp4lab::cli
