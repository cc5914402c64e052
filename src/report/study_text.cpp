#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "report/layers.hpp"
#include "report/ranking.hpp"
#include "report/study.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {

std::string study_measure(const study::Study& study) {
  if (study.measure == study::Measure::tensor) return "SQNR";
  return fmt::format("SQNR of {}", kProductNames.at(study.product()).title);
}

std::string left_out_note(const study::Results& results) {
  const auto first = std::ranges::find(results.items, false, &study::Item::in_summary);
  if (first == results.items.end()) return "";
  const std::int64_t more = std::ssize(results.items) - results.groups.front().items - 1;
  return fmt::format("Left out of the means, as zero, empty or exact in 8 bits or fewer: {}{}.",
                     first->name,
                     more == 0 ? "" : fmt::format(" and {} more", text::with_commas(more)));
}

Table summary_table(const study::Results& results) {
  Table table = {Keys::whole, {{std::string(results.study.kind()), Align::left}, {"bits"}}};
  const bool grouped = results.groups.size() > 1;
  for (const study::GroupSummary& group : results.groups) {
    table.columns.push_back({grouped ? group.name : "SQNR"});
  }
  table.columns.insert(table.columns.begin() + 2,
                       {{"Blackwell", Align::left}, {"Pareto", Align::left}});
  const std::vector<bool> runs = study::run_on_blackwell(results.study);
  for (std::size_t i = 0; i < results.study.listed; ++i) {
    const detail::Standing& all = results.groups.front().standings[i];
    Row& row = table.rows.emplace_back(
        Row{all.name, text::fixed(all.bits), runs[i] ? "yes" : "no", all.on_front ? "front" : ""});
    for (const study::GroupSummary& group : results.groups) {
      row.push_back(text::fixed(group.standings[i].sqnr_db));
    }
  }
  return table;
}

Table attribution_table(const study::Results& results, std::size_t gap) {
  const std::vector<study::Choice>& choices = results.study.gaps[gap].choices;
  Table table = {Keys::whole,
                 {{"choice", Align::left},
                  {"from", Align::left},
                  {"to", Align::left},
                  {"gain dB"},
                  {"least"},
                  {"most"}}};
  const auto others = std::span(results.groups).subspan(1);
  for (const study::GroupSummary& group : others) table.columns.push_back({group.name});
  for (std::size_t i = 0; i < choices.size(); ++i) {
    const study::Share& share = results.groups.front().gaps[gap].shares[i];
    Row& row = table.rows.emplace_back(
        Row{choices[i].title, choices[i].from, choices[i].to, text::with_sign(share.mean),
            text::with_sign(share.least), text::with_sign(share.most)});
    for (const study::GroupSummary& group : others) {
      row.push_back(text::with_sign(group.gaps[gap].shares[i].mean));
    }
  }
  return table;
}

std::string gap_sentence(const study::Results& results, std::size_t gap) {
  const study::Gap& ends = results.study.gaps[gap];
  const study::GroupSummary& all = results.groups.front();
  const detail::Standing& from = all.standings[ends.from];
  const detail::Standing& to = all.standings[ends.to];
  const study::Shares& shares = all.gaps[gap];
  if (shares.orders == 0) {
    return fmt::format(
        "The gap from {} to {} cannot be shared out: an SQNR on the way is not finite.", from.name,
        to.name);
  }
  const double gain = to.sqnr_db - from.sqnr_db;
  std::vector<std::string> parts;
  for (const std::size_t i : worst_first(ends.choices.size(), [&](std::size_t choice) {
         return std::abs(shares.shares[choice].mean);
       })) {
    parts.push_back(
        fmt::format("{} {}", ends.choices[i].title, text::with_sign(shares.shares[i].mean)));
  }
  // Such as an E4M3 scale, which is a gain with a tensor scale and can be ruin without one.
  const bool are_entangled = std::ranges::any_of(shares.shares, [gain](const study::Share& share) {
    return -share.least > std::abs(gain) / 2 && share.most > std::abs(gain) / 2;
  });
  std::string together;
  if (are_entangled) {
    const Order widest = worst_first(ends.choices.size(), [&](std::size_t i) {
      return shares.shares[i].most - shares.shares[i].least;
    });
    together =
        fmt::format("; but {} and {} act together, for {}", ends.choices[widest[0]].title,
                    ends.choices[widest[1]].title,
                    text::with_sign(shares.shares[widest[0]].mean + shares.shares[widest[1]].mean));
  }
  return fmt::format("Going from {} to {} {} {} dB: {}{}.", from.name, to.name,
                     gain < 0 ? "loses" : "gains", text::fixed(std::abs(gain)),
                     fmt::join(parts, ", "), together);
}

std::string study_text(const study::Results& results, const Page& page) {
  const study::Study& study = results.study;
  std::string text =
      paragraph(fmt::format("{}: mean {} in dB over {}", study.title, study_measure(study),
                            text::counted(results.groups.front().items, study.noun())),
                page) +
      render(summary_table(results), page);
  if (const std::string note = left_out_note(results); !note.empty()) text += paragraph(note, page);
  for (std::size_t gap = 0; gap < study.gaps.size(); ++gap) {
    text += '\n' + paragraph(gap_sentence(results, gap), page) +
            render(attribution_table(results, gap), page);
  }
  if (study.gaps.empty()) return text;
  return text + '\n' +
         paragraph(
             "A gain is the mean over the orders of changing the choices. Where 'least' and "
             "'most' lie far apart, it depends on the other choices.",
             page);
}

}  // namespace fp4lab::report
