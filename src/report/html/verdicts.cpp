// The pages of `check` and `audit`.
#include <fmt/ranges.h>

#include <algorithm>

#include "io/stored_type.hpp"
#include "report/html/charts.hpp"
#include "report/html/comparison.hpp"
#include "report/html/pages.hpp"
#include "report/html/svg.hpp"
#include "report/html/tables.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

/// What the two commands' results have in common.
struct Case {
  std::string tensor;
  Verdict verdict;
  std::string summary;
  const std::vector<Finding>* findings;
};

std::string finding_of(const std::vector<Case>& cases) {
  const Case& worst = *std::ranges::max_element(cases, {}, &Case::verdict);
  const std::string_view verdict = verdict_name(worst.verdict);
  if (cases.size() == 1) return fmt::format("Verdict: {}. {}", verdict, worst.summary);
  const std::int64_t count = std::ranges::count(cases, worst.verdict, &Case::verdict);
  const std::string all = text::counted(std::ssize(cases), "tensor");
  if (worst.verdict == Verdict::exact) return fmt::format("Verdict: exact, for all {}.", all);
  return fmt::format("Verdict: {}, for {} of {}. {}: {}", verdict, text::with_commas(count), all,
                     fitted(worst.tensor, kChartWidth), worst.summary);
}

/// One fault tends to spoil every tensor, so each kind is given once, with its first evidence.
Section findings_section(const std::vector<Case>& cases) {
  struct Kind {
    const Case* first;
    const Finding* finding;
    std::int64_t count;
  };
  std::vector<Kind> kinds;
  for (const Case& each : cases) {
    for (const Finding& finding : *each.findings) {
      const auto known =
          std::ranges::find(kinds, finding.id, [](const Kind& kind) { return kind.finding->id; });
      ++(known == kinds.end() ? kinds.emplace_back(Kind{&each, &finding, 0}) : *known).count;
    }
  }
  Markup body;
  for (const auto& [first, finding, count] : kinds) {
    body += markup("<h3>{}, in {}{}</h3>\n<p>{}</p>\n", finding->id, breakable(first->tensor),
                   count > 1 ? fmt::format(" and {} more", text::with_commas(count - 1)) : "",
                   finding->message);
    if (!finding->mend.empty()) body += markup("<p><b>Mend:</b> {}</p>\n", finding->mend);
  }
  return {"Findings", "", body};
}

Markup cases_table(const std::vector<Case>& cases) {
  Table rows = {Keys::whole, {}};
  for (const char* title : {"tensor", "verdict", "findings", "summary"}) {
    rows.columns.push_back({title, Align::left});
  }
  const auto badness = [&](std::size_t i) { return static_cast<double>(cases[i].verdict); };
  for (const std::size_t i : worst_first(cases.size(), badness)) {
    std::vector<std::string_view> ids;
    for (const Finding& finding : *cases[i].findings) ids.emplace_back(finding.id);
    rows.rows.push_back({cases[i].tensor, std::string(verdict_name(cases[i].verdict)),
                         fmt::format("{}", fmt::join(ids, " ")), cases[i].summary});
  }
  return table(rows);
}

Markup difference_maps(const Verdicts& verdicts) {
  Markup maps;
  for (const Judged& judged : verdicts.tensors) {
    const detail::CellMap& map = judged.differences;
    maps +=
        cell_picture(fmt::format("{}, cells of {}x{}", judged.tensor, map.cell.rows, map.cell.cols),
                     map, {"Share of the cell that differs, %", 0, 100}, kChartWidth);
  }
  return maps;
}

Markup saturation_chart(const std::vector<AuditedTensor>& tensors) {
  constexpr std::size_t kMostBars = 15;
  const auto share = [&](std::size_t i) { return tensors[i].saturated_share.value_or(0); };
  std::vector<Bar> bars;
  for (const std::size_t i : worst_first(tensors.size(), share)) {
    if (share(i) == 0 || bars.size() == kMostBars) break;
    bars.push_back({tensors[i].name, {100 * share(i)}, text::percent(share(i))});
  }
  return bar_chart(bars, {}, "Block scales at their largest value, %");
}

}  // namespace

std::string verdict_page(const Verdicts& verdicts) {
  std::vector<Case> cases;
  for (const Judged& judged : verdicts.tensors) {
    const auto add = [&](const auto& result) {
      cases.push_back({judged.tensor, result.verdict, result.summary, &result.findings});
    };
    std::visit(add, judged.result);
  }
  Document page = {"fp4lab check: " + verdicts.source,
                   cases.empty() ? "There is nothing to check." : finding_of(cases)};
  page.add(findings_section(cases));
  page.add(
      {"Where the dump differs",
       "Runs of 16 values with a code or a scale that is not the scheme's, before any fault is "
       "undone. Rows and columns are those of the codes, and a blank cell agrees.",
       difference_maps(verdicts)});
  if (cases.size() > 1) page.add({"Tensors", "The worst first.", cases_table(cases)});
  if (verdicts.verdict() != Verdict::exact) {
    page.add({"The evidence in full", "", preformatted(verdict_text(verdicts, {}))});
  }
  return render(page);
}

std::string audit_page(const Audit& audit) {
  const std::vector<AuditedTensor>& tensors = audit.result.tensors;
  std::vector<Case> cases;
  Comparison errors = {"tensor", "SQNR", {"SQNR"}};
  for (const AuditedTensor& tensor : tensors) {
    cases.push_back({tensor.name, tensor.verdict, audit_summary(tensor), &tensor.findings});
    if (tensor.error) errors.lines.push_back({tensor.name, {tensor.error->sqnr_db()}});
  }
  const std::string original = fmt::format("{}", fmt::join(original_sentences(audit), " "));
  Document page = {"fp4lab audit: " + audit.source,
                   cases.empty() ? "Nothing was found." : finding_of(cases)};
  const bool is_sound = audit.result.verdict == Verdict::exact;
  if (is_sound && !original.empty()) page.finding += " " + original;
  page.add({"Notes", "", bullets(audit.result.notes)});
  page.add(findings_section(cases));
  page.add({"Error against the original", (is_sound ? "" : original + " ") + heat_map_note(errors),
            heat_map(errors)});
  page.add(depth_section({errors}));
  page.add({"Saturated scales",
            fmt::format("The weights with the most. A few are normal, and over {} is a fault.",
                        text::percent(audit.max_saturated)),
            saturation_chart(tensors)});
  page.add({"Weights", "The worst verdict first.",
            table(audit_table(audit, worst_first(tensors.size(), [&](std::size_t i) {
                                return static_cast<double>(tensors[i].verdict);
                              })))});
  return render(page);
}

}  // namespace fp4lab::report::html
