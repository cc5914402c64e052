#include "report/html/comparison.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "analysis/pareto.hpp"
#include "report/html/charts.hpp"
#include "report/html/svg.hpp"
#include "report/html/tables.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

constexpr std::size_t kMostUngrouped = 40;
constexpr std::size_t kMostListed = 2000;
constexpr std::string_view kDigits = "0123456789";

struct Group {
  std::string name;
  Order members;
};

enum class Folding : std::uint8_t { none, indices, all_numbers };

/// `layers.3.fc1` becomes `layers.*.fc1`, or with all its numbers folded `layers.*.fc*`.
std::string folded(const std::string& name, Folding folding) {
  std::string pattern;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t end = std::min(name.find_first_not_of(kDigits, at), name.size());
    const bool in_word = at > 0 && std::isalpha(static_cast<unsigned char>(name[at - 1])) != 0;
    const bool folds = end > at && folding > (in_word ? Folding::indices : Folding::none);
    const std::size_t next = std::max(end, at + 1);
    pattern += folds ? "*" : name.substr(at, next - at);
    at = next;
  }
  return pattern;
}

std::vector<Group> groups_of(const Comparison& comparison, Folding folding) {
  std::map<std::string, Order> members;
  for (std::size_t i = 0; i < comparison.lines.size(); ++i) {
    members[folded(comparison.lines[i].name, folding)].push_back(i);
  }
  std::vector<std::string> names;
  for (const auto& each : members) names.push_back(each.first);
  std::vector<Group> groups;
  for (const std::size_t i : by_name(names)) groups.push_back({names[i], members[names[i]]});
  return groups;
}

std::vector<Group> few_groups(const Comparison& comparison) {
  std::vector<Group> groups;
  for (const Folding folding : {Folding::none, Folding::indices, Folding::all_numbers}) {
    groups = groups_of(comparison, folding);
    if (groups.size() <= kMostUngrouped) break;
  }
  return groups;
}

double mean_of(const Comparison& comparison, const Order& members, std::size_t column) {
  detail::FiniteMean mean;
  for (const std::size_t i : members) mean.add(comparison.lines[i].sqnr_db[column]);
  return mean.value();
}

double median_of(const Comparison& comparison, std::size_t column) {
  std::vector<double> finite;
  for (const ComparedLine& line : comparison.lines) {
    if (std::isfinite(line.sqnr_db[column])) finite.push_back(line.sqnr_db[column]);
  }
  if (finite.empty()) return NAN;
  std::ranges::sort(finite);
  return (finite[(finite.size() - 1) / 2] + finite[finite.size() / 2]) / 2;
}

int shade_of(double above_median) {
  constexpr std::array kSteps = {0.25, 1.0, 3.0};
  const auto steps = static_cast<int>(
      std::ranges::count_if(kSteps, [&](double step) { return std::abs(above_median) >= step; }));
  return kUsualShade + (above_median < 0 ? -steps : steps);
}

Markup shaded_table(const Comparison& comparison, const std::vector<Group>& groups) {
  const bool counts = groups.size() < comparison.lines.size();
  Table rows = {Keys::names, {{comparison.noun, Align::left}}};
  if (counts) rows.columns.push_back({"count"});
  const std::size_t first = rows.columns.size();
  std::vector<double> medians;
  for (const std::string& name : comparison.columns) {
    rows.columns.push_back({name});
    medians.push_back(median_of(comparison, medians.size()));
  }
  std::vector<std::vector<int>> shades;
  for (const Group& group : std::span(groups).first(std::min(groups.size(), kMostListed))) {
    Row& row = rows.rows.emplace_back(Row{group.name});
    if (counts) row.push_back(text::with_commas(std::ssize(group.members)));
    shades.emplace_back(first, kUsualShade);
    for (std::size_t column = 0; column < medians.size(); ++column) {
      const double mean = mean_of(comparison, group.members, column);
      row.push_back(text::fixed(mean));
      shades.back().push_back(shade_of(mean - medians[column]));
    }
  }
  return table(rows, groups.size(),
               [&](std::size_t row, std::size_t col) { return shades[row][col]; }) +
         markup(
             "<p class=key>dB from the column's median: <span class=d0>−3 or less</span><span "
             "class=d1>−1</span><span class=d2>−0.25</span><span>0</span><span "
             "class=d4>+0.25</span><span class=d5>+1</span><span class=d6>+3 or more</span></p>\n");
}

using Places = std::map<double, Order>;

Markup trend(const Comparison& comparison, const Places& places, std::string_view x_title) {
  // Neighbours are merged where there would be several points to a pixel.
  constexpr std::size_t kMostPoints = 400;
  const std::size_t merged = places.size() / kMostPoints + 1;
  std::vector<double> x;
  std::vector<Order> members;
  std::size_t seen = 0;
  for (const auto& [place, lines] : places) {
    if (seen++ % merged == 0) {
      x.push_back(place);
      members.emplace_back();
    }
    members.back().insert(members.back().end(), lines.begin(), lines.end());
  }
  std::vector<Series> series;
  for (std::size_t column = 0; column < comparison.columns.size(); ++column) {
    Series& each = series.emplace_back(Series{comparison.columns[column], {}});
    for (const Order& lines : members) each.y.push_back(mean_of(comparison, lines, column));
  }
  return line_chart(x, series, x_title, fmt::format("Mean {} in dB", comparison.measure));
}

Places places_by_label(const Comparison& comparison, const std::string& name) {
  Places places;
  for (std::size_t i = 0; i < comparison.lines.size(); ++i) {
    const Labels& labels = comparison.lines[i].labels;
    if (!labels.contains(name)) continue;
    const std::optional<double> number = label_number(labels.at(name));
    if (!number) return {};
    places[*number].push_back(i);
  }
  return places;
}

/// The first number that is a whole part of a dotted name, and the stack before it: `h` and 3 in
/// `h.3.mlp`.
std::optional<std::pair<std::string, double>> block_of(const std::string& name) {
  for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const std::size_t end = name.find_first_not_of(kDigits, dot + 1);
    if (end == dot + 1 || end == std::string::npos || name[end] != '.') continue;
    const std::optional<double> number = label_number(name.substr(dot + 1, end - dot - 1));
    if (!number) break;
    const std::size_t start = name.rfind(':', dot) + 1;  // after any file's name
    return std::pair(name.substr(start, dot - start), *number);
  }
  return std::nullopt;
}

}  // namespace

Markup heat_map(const Comparison& comparison) {
  return comparison.lines.size() > 1 ? shaded_table(comparison, few_groups(comparison)) : Markup();
}

std::string heat_map_note(const Comparison& comparison) {
  std::string text = "SQNR in dB. Orange is worse than is usual in that column, and blue better.";
  if (few_groups(comparison).size() < comparison.lines.size()) {
    text += fmt::format(" A row is the mean of the {}s that share its name, with any number for *.",
                        comparison.noun);
  }
  if (comparison.all_columns <= comparison.columns.size()) return text;
  return text +
         fmt::format(" These are {} of {} columns: presets, and the best of the Pareto front.",
                     comparison.columns.size(), comparison.all_columns);
}

Section each_line_section(const Comparison& comparison) {
  const std::vector<Group> names = groups_of(comparison, Folding::none);
  const bool adds = few_groups(comparison).size() < names.size() && names.size() <= kMostListed;
  return {"Each " + comparison.noun, comparison.measure + " in dB, coloured likewise.",
          adds ? shaded_table(comparison, names) : Markup()};
}

Section steps_section(const std::vector<Comparison>& comparisons) {
  LabelNames names = comparisons.front().labels;
  const auto is_time = [](const std::string& name) {
    return std::ranges::any_of(std::array{"step", "iter", "epoch", "token"},
                               [&](const char* word) { return name.find(word) != name.npos; });
  };
  std::stable_partition(names.begin(), names.end(), is_time);
  for (const std::string& name : names) {
    if (name.find("rank") != name.npos || name.find("seed") != name.npos) continue;
    Markup charts;
    for (const Comparison& comparison : comparisons) {
      const Places places = places_by_label(comparison, name);
      if (places.size() > 1) charts += trend(comparison, places, name);
    }
    if (charts.empty()) continue;
    return {is_time(name) ? "Error over training" : "Error by " + name,
            "A falling line is a growing error.", charts};
  }
  return {};
}

Section depth_section(const std::vector<Comparison>& comparisons) {
  constexpr std::size_t kFewestBlocks = 4;
  constexpr std::size_t kMostStacks = 4;
  Markup charts;
  for (const Comparison& comparison : comparisons) {
    std::map<std::string, Places> stacks;
    for (std::size_t i = 0; i < comparison.lines.size(); ++i) {
      const auto block = block_of(comparison.lines[i].name);
      if (block) stacks[block->first][block->second].push_back(i);
    }
    std::erase_if(stacks, [](const std::pair<const std::string, Places>& stack) {
      return stack.second.size() < kFewestBlocks;
    });
    while (stacks.size() > kMostStacks) stacks.erase(std::prev(stacks.end()));
    for (const auto& [stack, places] : stacks) {
      charts +=
          trend(comparison, places,
                "Block of " + (stacks.size() > 1 ? fitted(stack, kChartWidth / 2) : "the model"));
    }
  }
  return {"Error by depth", "The block is the first number in a name.", charts};
}

std::string worst_sentence(const Comparison& comparison) {
  const ComparedLine* worst = nullptr;
  std::size_t under = 0;
  for (const ComparedLine& line : comparison.lines) {
    for (std::size_t column = 0; column < line.sqnr_db.size(); ++column) {
      if (!(line.sqnr_db[column] < (worst != nullptr ? worst->sqnr_db[under] : HUGE_VAL))) continue;
      worst = &line;
      under = column;
    }
  }
  if (worst == nullptr || comparison.lines.size() < 2) return "";
  return fmt::format(" The worst {} is {}, with {} dB under {}.", comparison.noun,
                     fitted(worst->name, kChartWidth), text::fixed(worst->sqnr_db[under]),
                     comparison.columns[under]);
}

}  // namespace fp4lab::report::html
