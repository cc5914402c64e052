#include "report/audit.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "io/stored_type.hpp"
#include "report/measures.hpp"
#include "report/ranking.hpp"
#include "report/verdicts.hpp"
#include "scheme/spec.hpp"
#include "text/numbers.hpp"

namespace fp4lab::report {
namespace {

using Tensors = std::vector<AuditedTensor>;
using Counts = std::map<std::string, std::int64_t>;

constexpr std::array kShownMeasures = {"sqnr", "mse", "max"};

std::string dialects_of(const AuditedTensor& tensor) {
  std::vector<std::string_view> names;
  for (const Scheme& scheme : tensor.matches) names.push_back(scheme.spec().dialect->name);
  return fmt::format("{}", fmt::join(names, " "));
}

std::optional<ErrorStats> total_error(const Tensors& tensors) {
  std::optional<ErrorStats> total;
  for (const AuditedTensor& tensor : tensors) {
    if (tensor.error) total = total.value_or(ErrorStats{}) += *tensor.error;
  }
  return total;
}

std::set<std::string> formats_of(const Tensors& tensors) {
  std::set<std::string> formats;
  for (const AuditedTensor& tensor : tensors) formats.insert(tensor.format);
  return formats;
}

/// The schemes that give the bits of the most weights, and how many those are.
std::pair<std::vector<std::string>, std::int64_t> best_matches(const Tensors& tensors,
                                                               std::string_view format) {
  Counts counts;
  std::int64_t most = 0;
  for (const AuditedTensor& tensor : tensors) {
    if (tensor.format != format) continue;
    for (const Scheme& scheme : tensor.matches) most = std::max(most, ++counts[scheme.name()]);
  }
  std::vector<std::string> best;
  for (const auto& [name, count] : counts) {
    if (count == most) best.push_back(name);
  }
  return {best, most};
}

void add_measures(io::JsonObject& record, const std::optional<ErrorStats>& error) {
  for (const Measure& measure : measures()) {
    record.emplace_back(measure.key, error ? io::Json(measure.of(*error)) : io::Json());
  }
}

io::JsonObject record_of(const AuditedTensor& tensor) {
  io::JsonObject record = {{"tensor", tensor.name}, {"shape", tensor.shape}};
  add_verdict(record, tensor.verdict, audit_summary(tensor), tensor.findings);
  io::JsonArray matches;
  for (const Scheme& scheme : tensor.matches) matches.emplace_back(scheme.name());
  record.insert(record.end(), {{"layout", tensor.layout},
                               {"format", tensor.format},
                               {"saturated_share", tensor.saturated_share},
                               {"dialect", dialects_of(tensor)},
                               {"matches", matches}});
  add_measures(record, tensor.error);
  return record;
}

std::string heading(const Audit& audit, const Page& page) {
  Counts kinds;
  for (const AuditedTensor& tensor : audit.result.tensors) {
    if (tensor.layout.empty()) continue;
    ++kinds[fmt::format("of {} in the {} layout", tensor.format, tensor.layout)];
  }
  std::vector<std::string> items;
  for (const auto& [kind, count] : kinds)
    items.push_back(text::counted(count, "weight") + " " + kind);
  if (items.empty()) items.emplace_back("no weight in a layout that fp4lab knows");
  return paragraph(fmt::format("{}: {}", audit.source, fmt::join(items, ", ")), page);
}

void add_error_cells(Row& row, const std::optional<ErrorStats>& error) {
  for (const char* name : kShownMeasures)
    row.push_back(error ? find_measure(name)->cell(*error) : "-");
}

std::string evidence_text(const Tensors& tensors, const Order& order, const Page& page) {
  // One fault tends to spoil every layer, and its evidence need not be given each time.
  constexpr std::int64_t kMostOfAKind = 3;
  Counts counts;
  std::string text;
  for (const std::size_t index : order) {
    std::vector<Finding> shown;
    for (const Finding& finding : tensors[index].findings) {
      if (++counts[finding.id] <= kMostOfAKind) shown.push_back(finding);
    }
    if (shown.empty()) continue;
    text += "\n" + paragraph(tensors[index].name, page) + finding_text(shown, page).substr(1);
  }
  std::vector<std::string> rest;
  for (const auto& [id, count] : counts) {
    if (count > kMostOfAKind) rest.push_back(text::with_commas(count - kMostOfAKind) + " " + id);
  }
  if (rest.empty()) return text;
  return text + "\n" +
         paragraph(fmt::format("Further findings, which --json gives in full: {}.",
                               fmt::join(rest, ", ")),
                   page);
}

}  // namespace

std::string audit_summary(const AuditedTensor& tensor) {
  if (!tensor.findings.empty()) return tensor.findings[0].message;
  if (tensor.verdict == Verdict::close) return "It is the original rounded, but for near ties.";
  if (tensor.matches.empty()) return "Nothing was found.";
  return fmt::format("It equals the original under '{}' exactly.", tensor.matches[0].name());
}

Table audit_table(const Audit& audit, const Order& order) {
  const Tensors& tensors = audit.result.tensors;
  const std::optional<ErrorStats> total = total_error(tensors);
  Table table = {Keys::names,
                 {{"tensor", Align::left},
                  {"shape", Align::right, Need::optional},
                  {"saturated", Align::right, Need::optional}}};
  if (total) {
    for (const char* name : kShownMeasures) {
      table.columns.push_back({std::string(find_measure(name)->title)});
    }
    table.columns.push_back({"dialect", Align::left});
  }
  table.columns.push_back({"verdict", Align::left});
  for (const std::size_t index : order) {
    const AuditedTensor& tensor = tensors[index];
    Row row = {tensor.name, io::shape_text(tensor.shape),
               tensor.saturated_share ? text::percent(*tensor.saturated_share) : "-"};
    if (total) {
      add_error_cells(row, tensor.error);
      row.push_back(tensor.matches.empty() ? "-" : dialects_of(tensor));
    }
    std::string& verdict = row.emplace_back(verdict_name(tensor.verdict));
    for (const Finding& finding : tensor.findings) {
      verdict += (&finding == tensor.findings.data() ? ": " : ", ") + finding.id;
    }
    table.rows.push_back(std::move(row));
  }
  return table;
}

std::vector<std::string> original_sentences(const Audit& audit) {
  const Tensors& tensors = audit.result.tensors;
  const std::optional<ErrorStats> total = total_error(tensors);
  if (!total) return {};
  std::vector<std::string> sentences = {fmt::format("Against the original: SQNR {} dB, MSE {}.",
                                                    text::fixed(total->sqnr_db()),
                                                    text::scientific(total->mse()))};
  for (const std::string& format : formats_of(tensors)) {
    const auto compared = std::ranges::count_if(tensors, [&](const AuditedTensor& tensor) {
      return tensor.error && tensor.format == format;
    });
    const auto [schemes, count] = best_matches(tensors, format);
    if (count == 0) continue;
    std::vector<std::string> makers;
    for (const std::string& name : schemes) {
      makers.push_back(fmt::format("{} ('{}')", Scheme(name).spec().dialect->name, name));
    }
    sentences.push_back(fmt::format("Made by {}: the same bits in {} of {}.",
                                    fmt::join(makers, " or "), text::with_commas(count),
                                    text::counted(compared, "weight")));
  }
  return sentences;
}

Records audit_records(const Audit& audit) {
  const Tensors& tensors = audit.result.tensors;
  io::JsonArray matches;
  for (const std::string& format : formats_of(tensors)) {
    std::ranges::copy(best_matches(tensors, format).first, std::back_inserter(matches));
  }
  io::JsonObject totals;
  add_measures(totals, total_error(tensors));
  const std::vector<std::string>& notes = audit.result.notes;
  return {tensors.size(),
          [&tensors](std::size_t i) { return record_of(tensors[i]); },
          {{"source", audit.source},
           {"verdict", verdict_name(audit.result.verdict)},
           {"original", audit.original},
           {"max_saturated", audit.max_saturated},
           {"matches", matches},
           {"totals", totals},
           {"notes", io::JsonArray(notes.begin(), notes.end())}}};
}

std::string audit_text(const Audit& audit, const Page& page) {
  const Tensors& tensors = audit.result.tensors;
  std::vector<std::string> names;
  std::vector<Verdict> verdicts;
  for (const AuditedTensor& tensor : tensors) {
    names.push_back(tensor.name);
    verdicts.push_back(tensor.verdict);
  }
  const Order order = by_name(names);
  std::string text = heading(audit, page) + render(audit_table(audit, order), page) +
                     evidence_text(tensors, order, page) + "\n";
  for (const std::string& sentence : original_sentences(audit)) text += paragraph(sentence, page);
  return text + verdict_line(verdicts);
}

}  // namespace fp4lab::report
