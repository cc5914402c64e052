#include "report/verdicts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "report/explanation.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

using Parts = std::array<std::pair<const char*, PartCount>, 4>;

Parts parts_of(const DumpCounts& parts) {
  return {{{"codes", parts.codes},
           {"scales", parts.scales},
           {"padding", parts.padding},
           {"tensor_scale", parts.tensor_scale}}};
}

io::JsonObject parts_record(const DumpCounts& counts) {
  io::JsonObject parts;
  for (const auto& [name, count] : parts_of(counts)) {
    parts.emplace_back(
        name, io::JsonObject{{"compared", count.compared}, {"differing", count.differing}});
  }
  return parts;
}

void add_details(const BareResult& /*result*/, io::JsonObject& record) {
  record.insert(record.end(), {{"scheme", io::Json()},
                               {"matches", io::JsonArray()},
                               {"parts", parts_record({})},
                               {"blocks", io::JsonArray()}});
}

void add_details(const CheckResult& result, io::JsonObject& record) {
  io::JsonArray matches;
  for (const Scheme& scheme : result.matches) matches.emplace_back(scheme.name());
  io::JsonArray blocks;
  for (const DifferingBlock& block : result.blocks)
    blocks.emplace_back(differing_block_record(block));
  record.insert(record.end(), {{"scheme", result.scheme.name()},
                               {"matches", matches},
                               {"parts", parts_record(result.parts)},
                               {"blocks", blocks}});
}

void add_details(const GemmCheckResult& result, io::JsonObject& record) {
  io::JsonArray matches;
  for (const GemmSettings& settings : result.matches) {
    matches.emplace_back(io::JsonObject{{"accumulate", accumulation_name(*settings.accumulation)},
                                        {"split_k", settings.split_k},
                                        {"promote_every", settings.promote_every}});
  }
  record.insert(record.end(), {{"matches", matches},
                               {"outputs", result.outputs},
                               {"beyond_bound", result.beyond_bound},
                               {"worst_ratio", result.worst_ratio}});
}

io::JsonObject record_of(const Judged& judged) {
  io::JsonObject record = {{"tensor", judged.tensor}, {"shape", judged.shape}};
  const auto add = [&](const auto& result) {
    add_verdict(record, result.verdict, result.summary, result.findings);
    add_details(result, record);
  };
  std::visit(add, judged.result);
  return record;
}

std::string details(const CheckResult& result, const Page& page) {
  std::string text = finding_text(result.findings, page);
  Table table = {Keys::whole,
                 {{"  against " + result.scheme.name(), Align::left}, {"compared"}, {"differing"}}};
  for (const auto& [name, count] : parts_of(result.parts)) {
    if (count.compared == 0) continue;
    table.rows.push_back({fmt::format("  {}", name), text::with_commas(count.compared),
                          text::with_commas(count.differing)});
  }
  if (result.verdict != Verdict::exact && !table.rows.empty()) text += "\n" + render(table, page);
  for (const DifferingBlock& block : result.blocks)
    text += "\n" + differing_block_text(block, result.scheme, page);
  return text;
}

std::string details(const GemmCheckResult& result, const Page& page) {
  std::string text = finding_text(result.findings, page);
  if (result.beyond_bound == 0) return text;
  return text + "\n" +
         paragraph(fmt::format("{} of {} are beyond the bound for any order of summation.",
                               text::with_commas(result.beyond_bound),
                               text::counted(result.outputs, "output")),
                   page);
}

std::string details(const BareResult& result, const Page& page) {
  return finding_text(result.findings, page);
}

template <class Result>
std::string result_text(std::string_view lead, const Result& result, const Page& page) {
  return paragraph(fmt::format("{}{}. {}", lead, verdict_name(result.verdict), result.summary),
                   page) +
         details(result, page);
}

}  // namespace

void add_verdict(io::JsonObject& record, Verdict verdict, const std::string& summary,
                 const std::vector<Finding>& findings) {
  io::JsonArray items;
  std::vector<std::string_view> ids;
  for (const Finding& finding : findings) {
    items.emplace_back(
        io::JsonObject{{"id", finding.id}, {"message", finding.message}, {"mend", finding.mend}});
    ids.emplace_back(finding.id);
  }
  record.insert(record.end(), {{"verdict", verdict_name(verdict)},
                               {"ids", fmt::format("{}", fmt::join(ids, " "))},
                               {"summary", summary},
                               {"findings", items}});
}

std::string finding_text(const std::vector<Finding>& findings, const Page& page) {
  Definitions lines;
  for (const Finding& finding : findings) {
    lines.emplace_back(finding.id, finding.message);
    if (!finding.mend.empty()) lines.emplace_back("  mend", finding.mend);
  }
  return lines.empty() ? "" : "\n" + render(lines, page);
}

std::string verdict_line(const std::vector<Verdict>& verdicts) {
  std::vector<std::string> totals;
  Verdict worst = Verdict::exact;
  for (const Verdict verdict :
       {Verdict::exact, Verdict::close, Verdict::convention, Verdict::unchecked, Verdict::fault}) {
    const std::int64_t count = std::ranges::count(verdicts, verdict);
    if (count == 0) continue;
    totals.push_back(fmt::format("{} {}", text::with_commas(count), verdict_name(verdict)));
    worst = verdict;
  }
  return fmt::format("Verdict: {} ({})\n", verdict_name(worst), fmt::join(totals, ", "));
}

Judged unchecked(std::string tensor, Shape shape, const std::string& reason, std::string mend) {
  return {std::move(tensor), std::move(shape),
          BareResult{Verdict::unchecked, reason, {{"missing", reason, std::move(mend)}}}};
}

Verdict Judged::verdict() const {
  return std::visit([](const auto& any) { return any.verdict; }, result);
}

Verdict Verdicts::verdict() const {
  Verdict worst = Verdict::exact;
  for (const Judged& judged : tensors) worst = std::max(worst, judged.verdict());
  return worst;
}

Records verdict_records(const Verdicts& verdicts) {
  return {verdicts.tensors.size(),
          [&verdicts](std::size_t i) { return record_of(verdicts.tensors[i]); },
          {{"source", verdicts.source}, {"verdict", verdict_name(verdicts.verdict())}}};
}

std::string verdict_text(const Verdicts& verdicts, const Page& page) {
  // One fault tends to spoil every tensor, and its evidence need not be given each time.
  constexpr int kMostInFull = 5;
  std::string text;
  std::vector<Verdict> each;
  int in_full = 0;
  bool needs_gap = false;
  for (const Judged& judged : verdicts.tensors) {
    const Verdict verdict = judged.verdict();
    each.push_back(verdict);
    const bool full =
        verdicts.tensors.size() == 1 || (verdict > Verdict::close && in_full++ < kMostInFull);
    if (!text.empty() && (full || needs_gap)) text += '\n';
    needs_gap = full;
    const auto print = [&](const auto& result) {
      const std::string lead = judged.tensor + ": ";
      return full ? result_text(lead, result, page)
                  : paragraph(fmt::format("{}{}. {}", lead, verdict_name(verdict), result.summary),
                              page);
    };
    text += std::visit(print, judged.result);
  }
  return verdicts.tensors.size() == 1 ? text : text + "\n" + verdict_line(each);
}

}  // namespace fp4lab::report

std::string fp4lab::describe(const CheckResult& result) {
  return report::result_text("", result, {});
}

std::string fp4lab::describe(const GemmCheckResult& result) {
  return report::result_text("", result, {});
}
