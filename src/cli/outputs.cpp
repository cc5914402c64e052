#include "cli/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "batch/crew.hpp"
#include "cli/batches.hpp"
#include "cli/flags/flags.hpp"
#include "cli/flags/groups.hpp"
#include "cli/terminal.hpp"
#include "fp4lab/error.hpp"
#include "io/readers.hpp"
#include "scheme/values.hpp"

namespace fp4lab::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChunkBytes = 1 << 16;

bool is_standard_output(const std::string& name) {
  return name == "-" || name == "/dev/stdout";
}

bool names_another_format(const fs::path& name) {
  const std::string extension = detail::normalized(name.extension().string());
  return std::ranges::any_of(std::array{".npy", ".npz", ".pt", ".pth", ".gguf"},
                             [&](const char* other) { return extension == other; });
}

/// The same for every spelling of one destination.
fs::path identity(const std::string& name) {
  std::error_code error;
  if (is_standard_output(name)) return "-";
  const fs::path real = fs::weakly_canonical(fs::absolute(name, error), error);
  return error ? fs::path(name) : real;
}

/// Gives each path to one output, and none that is an input's.
class PathClaims {
 public:
  PathClaims(const Arguments& arguments, std::span<const fs::path> inputs)
      : inputs_(inputs.begin(), inputs.end()) {
    for (const Flag& list : {kGroups, kValidRows}) {  // these may name files too
      if (arguments.has(list)) inputs_.emplace_back(list_name(*arguments.one(list)));
    }
    // A journal may lie in a folder of inputs, and itself refuses to replace any other file.
    if (const std::optional<std::string> journal = arguments.one(kJournal)) {
      if (is_standard_output(*journal)) throw InputError("--journal must be a file");
      taken_.emplace(identity(*journal), kJournal.name);
    }
  }

  void claim(std::string_view flag, const std::string& name) {
    if (const auto [other, is_new] = taken_.emplace(identity(name), flag); !is_new) {
      throw InputError(fmt::format("{} and {} both name '{}'", other->second, flag, name));
    }
    for (const fs::path& input : inputs_) {
      if (std::error_code ignored; !fs::equivalent(name, input, ignored)) continue;
      throw InputError(fmt::format("{}: {} would overwrite this input", name, flag));
    }
  }

 private:
  std::vector<fs::path> inputs_;
  std::map<fs::path, std::string_view> taken_;
};

void claim_tensor_file(const std::string& name, PathClaims& claims) {
  if (is_standard_output(name)) {
    throw InputError("--output must be a file: safetensors cannot be written as a stream");
  }
  claims.claim(kOutput.name, name);
  if (names_another_format(name)) {
    throw InputError(name + ": the output is a safetensors file, so its name would mislead");
  }
}

/// `--json a.npy b.npy`, by someone who takes the flag for a switch, must not destroy a.npy.
std::unique_ptr<io::OutputFile> open_report(std::string_view flag, const std::string& name) {
  if (is_standard_output(name)) return nullptr;
  std::error_code ignored;
  if (fs::is_regular_file(name, ignored) && io::recognise(name) == io::Recognition::readable) {
    throw InputError(
        fmt::format("{}: {} would overwrite these tensors; give it a file, or '-'", name, flag));
  }
  return std::make_unique<io::OutputFile>(name);
}

}  // namespace

Outputs::Outputs(const Arguments& arguments, std::span<const fs::path> inputs,
                 std::span<const FolderFile> in_folder) {
  if (!arguments.crew->leads()) return;
  PathClaims claims(arguments, inputs);
  const std::optional<std::string> output = arguments.one(kOutput);
  const bool has_folder = output && !in_folder.empty();
  if (has_folder) {
    if (is_standard_output(*output)) throw InputError("--output must be a folder");
    for (const FolderFile& file : in_folder) {
      destinations_.push_back(
          {kOutput.name, (fs::path(*output) / file.name).string(), file.form, file.records});
    }
  } else if (output) {
    claim_tensor_file(*output, claims);
  }
  for (const auto& [flag, form] :
       {std::pair(kJson, ReportForm::json), std::pair(kCsv, ReportForm::csv),
        std::pair(kHtml, ReportForm::html)}) {
    if (arguments.has(flag)) destinations_.push_back({flag.name, *arguments.one(flag), form});
  }
  for (const Destination& each : destinations_) claims.claim(each.flag, each.name);
  if (has_folder) make_folder(*output);
  for (Destination& each : destinations_) each.file = open_report(each.flag, each.name);
}

void Outputs::write(const std::function<report::Records()>& records,
                    const std::function<std::string(const report::Page&)>& text,
                    const std::function<std::string()>& html) {
  const auto produce = [&](const Destination& destination, const report::Sink& sink) {
    const auto& table = destination.records ? destination.records : records;
    if (destination.form == ReportForm::json) report::write_json(table(), sink);
    if (destination.form == ReportForm::csv) report::write_csv(table(), sink);
    if (destination.form == ReportForm::html) sink(html());
  };
  // Files come first, so that they are complete even if a reader such as `head` ends the run.
  const Destination* printed = nullptr;
  for (const Destination& destination : destinations_) {
    if (!destination.file) {
      printed = &destination;
      continue;
    }
    std::string chunk;
    produce(destination, [&](std::string_view part) {
      chunk += part;
      if (chunk.size() < kChunkBytes) return;
      destination.file->append(chunk);
      chunk.clear();
    });
    destination.file->append(chunk);
    destination.file->commit();
  }
  if (printed != nullptr) {
    produce(*printed, print_result);
  } else {
    print_result(text(page_of(stdout)));
  }
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return;
  throw OutputError(
      fmt::format("{}: cannot make the folder: {}", folder.string(), error.message()));
}

}  // namespace fp4lab::cli
