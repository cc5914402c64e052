#include "fp4lab/analyze.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>

#include "cli/flags.hpp"
#include "cli/models.hpp"
#include "cli/outputs.hpp"
#include "cli/progress.hpp"
#include "cli/schemes.hpp"
#include "cli/selection.hpp"
#include "fp4lab/error.hpp"
#include "report/analysis.hpp"
#include "scheme/suggest.hpp"

namespace fp4lab::cli {
namespace {

constexpr Flag kSchemes =
    scheme_flag("A scheme or a sweep in braces; may be repeated. By default nvfp4, mxfp4 and fp8",
                Occurs::repeated);
constexpr Flag kDetail = {"--detail", "", "Also show where each tensor's error comes from"};
constexpr Flag kMeasure = {"--measure", "NAME",
                           "What to show of each tensor: sqnr, mse, max, bias, shrink, flushed, "
                           "clipped, bits, or all"};
constexpr Flag kSort = {"--sort", "NAME",
                        "Sort the tables by a measure, worst first, or by 'name'"};
constexpr Flag kTop = {"--top", "N", "Show only the N worst tensors; totals still cover all"};

/// Null if the flag is absent or has the value `other`.
const report::Measure* chosen_measure(const Arguments& arguments, const Flag& flag,
                                      std::string_view other) {
  const std::optional<std::string> name = arguments.one(flag);
  if (!name || *name == other) return nullptr;
  if (const report::Measure* measure = report::find_measure(*name)) return measure;
  std::vector<std::string_view> names;
  for (const report::Measure& measure : report::measures()) names.push_back(measure.name);
  names.push_back(other);
  throw InputError(fmt::format("{}: '{}' is not one of {}{}", flag.name, *name,
                               fmt::join(names, ", "), detail::suggestion(*name, names)));
}

report::TableChoice table_choice(const Arguments& arguments) {
  return {.measure = chosen_measure(arguments, kMeasure, "all"),
          .every_measure = arguments.one(kMeasure) == "all",
          .sort_by = chosen_measure(arguments, kSort, "name"),
          .sort_by_name = arguments.one(kSort) == "name",
          .top = integer_value(arguments, kTop, 0, std::numeric_limits<int>::max())};
}

void add_details(report::TensorResult& result, const TensorView& view,
                 const std::vector<Scheme>& schemes, Progress& progress) {
  for (const Scheme& scheme : schemes) {
    result.details.push_back(analyze_detail(view, scheme, progress.step(result.name, view.size())));
    result.stats.push_back(result.details.back().stats);
  }
}

void analyze_selection(const Selection& selection, bool detailed, int threads,
                       report::Analysis& analysis) {
  const std::size_t steps = detailed ? analysis.schemes.size() : 1;
  Progress progress(selection.value_count() * static_cast<double>(steps), threads);
  for (const SelectedEntry& selected : selection.entries) {
    const StoredTensor stored = selected.checkpoint->read(selected.entry->name);
    const std::vector<TensorView> views = selected.views(stored);
    for (const Piece& piece : selected.pieces) {
      const TensorView& view = views[piece.group];
      report::TensorResult result = {selected.checkpoint->path().string(), piece.name, piece.shape,
                                     view.dtype()};
      if (detailed) {
        add_details(result, view, analysis.schemes, progress);
      } else {
        result.stats = analyze(view, analysis.schemes, progress.step(piece.name, view.size()));
      }
      analysis.tensors.push_back(std::move(result));
    }
  }
}

int run(const Arguments& arguments) {
  report::Analysis analysis;
  analysis.schemes = arguments.has(kSchemes) ? expand_schemes(arguments.all(kSchemes))
                                             : std::vector<Scheme>{"nvfp4", "mxfp4", "fp8"};
  const report::TableChoice choice = table_choice(arguments);
  const int threads = thread_count(arguments);
  Inputs inputs = open_each(arguments.operands, read_options(arguments));
  Outputs outputs(arguments, inputs.files);
  decode_models(inputs, thread_count(arguments));
  const Selection selection = select_tensors(inputs, arguments);
  if (selection.entries.empty()) return kBadInput;

  analyze_selection(selection, arguments.has(kDetail), threads, analysis);
  analysis.skipped = selection.skipped;
  analysis.errors = inputs.errors;
  outputs.write([&] { return report::analysis_records(analysis); },
                [&](const auto& page) { return report::analysis_text(analysis, choice, page); });
  return inputs.status();
}

}  // namespace

Command analyze_command() {
  return {"analyze",
          "Measure the error of each tensor under each scheme",
          kInputs,
          {kSchemes, kTensors, kBlockAxis, kDtype, kRawShape, kGroups, kValidRows, kDetail,
           kMeasure, kSort, kTop, kJson, kCsv, kThreads},
          {"analyze model.safetensors", "analyze model/ -s 'nvfp4:block={16,16x16}' --top 10",
           "analyze x.npy -s mxfp4:rht=32 --detail --json report.json"},
          run};
}

}  // namespace fp4lab::cli
