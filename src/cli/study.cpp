#include "report/study.hpp"

#include <fmt/format.h>

#include "batch/codec.hpp"
#include "cli/batches.hpp"
#include "cli/flags.hpp"
#include "cli/study_inputs.hpp"
#include "cli/terminal.hpp"
#include "io/context.hpp"
#include "report/html/pages.hpp"

namespace fp4lab::cli::study_command {
namespace {

namespace fs = std::filesystem;

constexpr Flag kStudy = {"FILE.toml", "", "The inputs, the schemes and the groups to compare",
                         Occurs::required};
constexpr Flag kFolder = {"--folder", "FOLDER",
                          "Write results.csv, results.json, summary.csv, attribution.csv and "
                          "report.html there",
                          Occurs::optional, "-o"};

/// The work is done in the study file's folder, so that reports name inputs as the file does.
Arguments with_absolute_outputs(Arguments arguments) {
  for (const Flag& flag : {kJson, kCsv, kHtml, kJournal, kFolder}) {
    for (std::string& name : arguments.values[flag.name]) {
      if (name != "-") name = fs::absolute(name).string();
    }
  }
  return arguments;
}

/// Whatever decides a task's figures, beside its input.
std::string settings_key(const study::Study& study) {
  const LayerSettings& settings = study.settings;
  std::string all = batch::encode(study.measure, study.has_recipes, settings.pass.draw.seed,
                                  settings.draws, settings.rows, settings.pass.gemm.accumulation);
  for (const study::Candidate& candidate : study.candidates) all += batch::encode(candidate.name);
  return batch::encode(batch::fingerprint(all));
}

/// False on a rank other than 0.
bool measure_all(const StudyInputs& inputs, const Arguments& arguments, study::Results& results) {
  batch::Batch batch = {.options = {thread_count(arguments)}};
  const std::string key = settings_key(results.study);
  for (const StudyTask& each : inputs.tasks) batch.tasks.emplace_back(each.task).key += key;
  batch.perform = [&](std::size_t task, const Options& options) -> batch::Outcome {
    try {
      std::string bytes;
      for (const study::Measured& measured : inputs.tasks[task].measure(options)) {
        bytes += batch::encode(measured.crc32, measured.figures);
      }
      return {bytes};
    } catch (const InputError& error) {
      return {batch.tasks[task].name + ": " + error.what(), true};
    }
  };
  batch.accept = [&](std::size_t task, std::string_view bytes) {
    batch::Decoder decoder(bytes);
    for (std::size_t item = inputs.tasks[task].first_item; !decoder.rest().empty(); ++item) {
      decoder.get(results.items.at(item).measured.crc32);
      decoder.get(results.items[item].measured.figures);
    }
  };
  const auto failures = run_batch(batch, {"study", results.study.noun(), {kFolder}}, arguments);
  if (!failures) return false;
  for (const auto& failure : *failures) results.errors.push_back(failure.second);
  std::erase_if(results.items,
                [](const study::Item& item) { return item.measured.figures.empty(); });
  return true;
}

fs::path unclaimed(const fs::path& file, const Arguments& arguments) {
  std::error_code ignored;
  for (const Flag& flag : {kJson, kCsv, kHtml, kJournal}) {
    if (!arguments.has(flag) ||
        fs::weakly_canonical(*arguments.one(flag), ignored) != fs::weakly_canonical(file, ignored))
      continue;
    throw InputError(fmt::format("--folder and {} both name '{}'", flag.name, file.string()));
  }
  return file;
}

/// The files of --folder: three sets of outputs, since each has one CSV.
std::vector<Outputs> open_folder(const Arguments& arguments, std::span<const fs::path> inputs) {
  if (!arguments.has(kFolder) || !arguments.crew->leads()) return {};
  const fs::path folder = *arguments.one(kFolder);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw OutputError(fmt::format("{}: {}", folder.string(), error.message()));
  std::vector<Outputs> sets;
  for (const char* table : {"results.csv", "summary.csv", "attribution.csv"}) {
    Arguments named = {{}, {{kCsv.name, {unclaimed(folder / table, arguments)}}}, arguments.crew};
    if (sets.empty()) {
      named.values[kJson.name] = {unclaimed(folder / "results.json", arguments)};
      named.values[kHtml.name] = {unclaimed(folder / "report.html", arguments)};
    }
    sets.emplace_back(named, inputs);
  }
  return sets;
}

int run_study(const fs::path& path, const Arguments& arguments) {
  study::Results results = {path.filename().string(), {}};
  try {
    results.study = study::read_study(path);
  } catch (const study::Mistake&) {
    throw;
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  }
  print_notes(results.study.notes, "combinations without meaning were skipped");
  if (path.has_parent_path()) fs::current_path(path.parent_path());
  StudyInputs inputs = open_study_inputs(results, arguments);
  inputs.files.push_back(path.filename());
  std::vector<Outputs> in_folder = open_folder(arguments, inputs.files);
  Outputs outputs(arguments, inputs.files);

  if (!measure_all(inputs, arguments, results)) return kSuccess;
  if (results.items.empty()) return kBadInput;
  study::choose_summarized(results.study, results.items);
  results.groups = study::summarize(results.study, results.items);
  const auto page = [&] { return report::html::study_page(results); };
  const std::array tables = {report::study_records, report::summary_records,
                             report::attribution_records};
  for (std::size_t i = 0; i < in_folder.size(); ++i) {
    in_folder[i].write([&] { return tables.at(i)(results); }, nullptr, page);
  }
  outputs.write([&] { return report::study_records(results); },
                [&](const auto& terminal) { return report::study_text(results, terminal); }, page);
  return results.errors.empty() ? kSuccess : kBadInput;
}

int run(const Arguments& arguments) {
  const std::string& path = arguments.operands.front();
  try {
    return run_study(path, with_absolute_outputs(arguments));
  } catch (const study::Mistake& mistake) {
    throw InputError(fmt::format("{}: line {}: {}", path, mistake.line, mistake.what()));
  }
}

}  // namespace

Command definition() {
  return {"study",
          "Run a saved study: a sweep over groups of tensors, and why two schemes differ",
          kStudy,
          {kFolder, kJson, kCsv, kHtml, kJournal, kResume, kThreads},
          {"study blocks.toml -o results/",
           "study blocks.toml --html report.html --journal blocks.journal --resume"},
          run};
}

}  // namespace fp4lab::cli::study_command
