#include "report/study.hpp"

#include <algorithm>

#include "io/stored_type.hpp"
#include "report/html/charts.hpp"
#include "report/html/comparison.hpp"
#include "report/html/pages.hpp"
#include "report/html/standings.hpp"
#include "report/html/tables.hpp"
#include "text/numbers.hpp"
#include "version.hpp"

namespace fp4lab::report::html {
namespace {

using study::Results;

/// A line along `std` that joined two distributions would show an effect that is not there.
LabelNames comparable_labels(const Results& results) {
  LabelNames labels = results.labels;
  std::erase_if(labels, [&](const std::string& label) {
    return 1 < std::ranges::count_if(results.study.inputs, [&](const study::Input& input) {
             return !input.drawn.empty() && input.drawn.front().labels.contains(label);
           });
  });
  return labels;
}

Comparison comparison_of(const Results& results) {
  const Order shown = featured(results.groups.front().standings, kMostColumns);
  Comparison comparison = {.noun = std::string(results.study.noun()),
                           .measure = study_measure(results.study),
                           .labels = comparable_labels(results),
                           .all_columns = results.study.listed};
  for (const std::size_t i : shown) comparison.columns.push_back(results.study.candidates[i].name);
  std::map<std::string_view, int> uses;
  for (const study::Item& item : results.items) ++uses[item.name];
  for (const study::Item& item : results.items) {
    const std::string name = uses[item.name] > 1 ? item.source + ":" + item.name : item.name;
    ComparedLine& line = comparison.lines.emplace_back(ComparedLine{name, {}, item.labels});
    for (const std::size_t i : shown)
      line.sqnr_db.push_back(item.measured.figures[i].stats.sqnr_db());
  }
  return comparison;
}

Section gaps_section(const Results& results) {
  constexpr std::size_t kMostGaps = 20;
  Markup body;
  for (std::size_t g = 0; g < std::min(results.study.gaps.size(), kMostGaps); ++g) {
    std::vector<Bar> bars;
    for (const study::Choice& choice : results.study.gaps[g].choices) {
      const study::Share& share = results.groups.front().gaps[g].shares[bars.size()];
      bars.push_back({fmt::format("{}: {} → {}", choice.title, choice.from, choice.to),
                      {share.mean},
                      text::with_sign(share.mean),
                      {share.least, share.most}});
    }
    body += markup("<h3>{}</h3>\n", gap_sentence(results, g)) +
            bar_chart(bars, {}, fmt::format("Gain in {}, dB", study_measure(results.study))) +
            table(attribution_table(results, g));
  }
  return {"Where the gap comes from",
          "A bar is what changing that choice gains, as a mean over the orders of changing them "
          "all, so the bars add up to the gap. Its whisker runs from the least gain to the most: a "
          "long one means that the choice helps only together with another.",
          body};
}

Markup inputs_table(const Results& results) {
  Table rows = {Keys::whole,
                {{std::string(results.study.noun()), Align::left},
                 {"source", Align::left},
                 {"group", Align::left},
                 {"shape"},
                 {"CRC-32"}}};
  for (const study::Item& item :
       std::span(results.items).first(std::min(results.items.size(), kMostRows))) {
    rows.rows.push_back({item.name, item.source, item.group, io::shape_text(item.shape),
                         std::to_string(item.measured.crc32)});
  }
  return table(rows, results.items.size());
}

}  // namespace

std::string study_page(const Results& results) {
  const study::Study& study = results.study;
  const Standings& standings = results.groups.front().standings;
  const Comparison comparison = comparison_of(results);
  const std::string count = text::counted(results.groups.front().items, study.noun());
  const std::string measure = study_measure(study);
  Document page = {study.title, fmt::format("By the mean {} over {}, {}.{}", measure, count,
                                            standings_clause(standings, study.kind()),
                                            study.gaps.empty() ? worst_sentence(comparison)
                                                               : " " + gap_sentence(results, 0))};
  page.add({"Left out", "", note(left_out_note(results)) + bullets(results.errors)});
  page.add(pareto_section(standings, fmt::format("as a mean over the {}s", study.noun())));
  page.add(gaps_section(results));
  page.add({"Summary",
            fmt::format("Mean {} in dB{}. 'Blackwell' tells whether its tensor cores can multiply "
                        "the format, perhaps with repeated scales.",
                        measure, results.groups.size() > 1 ? ", over all and in each group" : ""),
            table(summary_table(results))});
  page.add({fmt::format("{}s by {}s", study.noun() == "layer" ? "Layer" : "Tensor", study.kind()),
            heat_map_note(comparison), heat_map(comparison)});
  page.add(steps_section({comparison}));
  page.add(depth_section({comparison}));
  page.add(each_line_section(comparison));
  page.add({"To repeat it",
            fmt::format("Save this as {0}, and run 'fp4lab study {0}' with version {1}. Paths "
                        "start at that file, and a seed that is not given is 0. The checksums "
                        "below tell whether the inputs are the same.",
                        results.file, kVersion),
            preformatted(study.text) + inputs_table(results)});
  return render(page);
}

}  // namespace fp4lab::report::html
