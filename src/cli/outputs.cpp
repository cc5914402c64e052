#include "cli/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "batch/crew.hpp"
#include "cli/flags.hpp"
#include "cli/groups.hpp"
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

void check_destinations(const Arguments& arguments, std::span<const fs::path> named_inputs) {
  std::vector<fs::path> inputs(named_inputs.begin(), named_inputs.end());
  for (const Flag& list : {kGroups, kValidRows}) {  // these may name files too
    if (arguments.has(list)) inputs.emplace_back(list_name(*arguments.one(list)));
  }
  std::map<fs::path, std::string_view> taken;
  for (const Flag& flag : {kOutput, kJson, kCsv, kHtml}) {
    if (!arguments.has(flag)) continue;
    const std::string name = *arguments.one(flag);
    if (flag.name == kOutput.name && is_standard_output(name)) {
      throw InputError("--output must be a file: safetensors cannot be written as a stream");
    }

    if (const auto [other, is_new] = taken.emplace(identity(name), flag.name); !is_new) {
      throw InputError(fmt::format("{} and {} both name '{}'", other->second, flag.name, name));
    }
    for (const fs::path& input : inputs) {
      if (std::error_code ignored; !fs::equivalent(name, input, ignored)) continue;
      throw InputError(fmt::format("{}: {} would overwrite this input", name, flag.name));
    }
    if (flag.name == kOutput.name && names_another_format(name)) {
      throw InputError(name + ": the output is a safetensors file, so its name would mislead");
    }
  }
}

/// `--json a.npy b.npy`, by someone who takes the flag for a switch, must not destroy a.npy.
std::unique_ptr<io::OutputFile> open_report(const Flag& flag, const std::string& name) {
  if (is_standard_output(name)) return nullptr;
  std::error_code ignored;
  if (fs::is_regular_file(name, ignored) && io::recognise(name) == io::Recognition::readable) {
    throw InputError(fmt::format("{}: {} would overwrite these tensors; give it a file, or '-'",
                                 name, flag.name));
  }
  return std::make_unique<io::OutputFile>(name);
}

}  // namespace

Outputs::Outputs(const Arguments& arguments, std::span<const fs::path> inputs) {
  if (!arguments.crew->leads()) return;
  check_destinations(arguments, inputs);
  for (const Flag& flag : {kJson, kCsv, kHtml}) {
    if (const std::optional<std::string> name = arguments.one(flag)) {
      destinations_.push_back({flag.name, open_report(flag, *name)});
    }
  }
}

void Outputs::write(const std::function<report::Records()>& records,
                    const std::function<std::string(const report::Page&)>& text,
                    const std::function<std::string()>& html) {
  const auto produce = [&](const Destination& destination, const report::Sink& sink) {
    if (destination.flag == kJson.name) report::write_json(records(), sink);
    if (destination.flag == kCsv.name) report::write_csv(records(), sink);
    if (destination.flag == kHtml.name) sink(html());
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
  } else if (text) {
    print_result(text(page_of(stdout)));
  }
}

}  // namespace fp4lab::cli
