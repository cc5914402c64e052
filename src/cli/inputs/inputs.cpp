#include "cli/inputs/inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/command.hpp"
#include "cli/terminal.hpp"
#include "fp4lab/error.hpp"
#include "io/declared_type.hpp"
#include "io/folder.hpp"
#include "io/gguf_split.hpp"
#include "io/quantized_format.hpp"

namespace fp4lab::cli {
namespace {

namespace fs = std::filesystem;

io::FolderScan scan_path(const fs::path& path, const ReadSettings& options, Inputs& inputs) {
  std::error_code ignored;
  io::FolderScan scan =
      fs::is_directory(path, ignored) ? io::scan_folder(path, options) : io::FolderScan{{path}};
  inputs.files.insert(inputs.files.end(), scan.inputs.begin(), scan.inputs.end());
  return scan;
}

void add_checkpoint(const fs::path& path, const ReadSettings& options, Inputs& inputs,
                    std::set<std::string>& files_read) {
  for (const Entry& entry : inputs.checkpoints.emplace_back(path, options).entries()) {
    if (files_read.insert(entry.file).second && entry.file != path)
      inputs.files.emplace_back(entry.file);
  }
}

/// Each shard of a split GGUF stands for the whole model, and a glob names them all.
void drop_repeated_splits(std::vector<Checkpoint>& checkpoints) {
  std::set<fs::path> seen;
  std::erase_if(checkpoints, [&seen](const Checkpoint& each) {
    return io::is_split_gguf(each.metadata()) && !each.entries().empty() &&
           !seen.insert(fs::weakly_canonical(each.entries().front().file)).second;
  });
}

void note_unread(const io::FolderScan& scan, const std::set<std::string>& files_read) {
  std::vector<std::string> notes;
  for (const auto& [path, reason] : scan.others) {
    if (files_read.contains(path.string())) continue;
    notes.push_back(fmt::format("passed over {}: {}", path.string(), reason));
  }
  print_notes(notes, "were passed over");
}

/// A flag that fits no entry would leave the user believing that it had had its effect.
void require_options_used(const Inputs& inputs, const ReadSettings& options) {
  if (!inputs.errors.empty() || inputs.checkpoints.empty()) return;
  const auto require = [&](const Flag& flag, const char* what, const auto& fits) {
    for (const Checkpoint& checkpoint : inputs.checkpoints) {
      if (std::ranges::any_of(checkpoint.entries(), fits)) return;
    }
    throw InputError(
        fmt::format("{}: its tensors have other {}, which the file states, so {} has no use",
                    inputs.checkpoints[0].path().string(), what, flag.name));
  };
  if (options.shape)
    require(kRawShape, "shapes", [&](const Entry& entry) { return entry.shape == options.shape; });
  if (options.dtype.empty()) return;
  const io::StoredType& type = io::declared_type(options.dtype);
  require(kDtype, "types",
          [&](const Entry& entry) { return entry.type == (type.dtype ? type.name : "BF16"); });
}

}  // namespace

void Inputs::fail(const std::string& message) {
  print_error(message);
  errors.push_back(message);
}

int Inputs::status() const {
  return errors.empty() ? kSuccess : kBadInput;
}

Inputs open_each(const std::vector<std::string>& paths, const ReadSettings& options) {
  Inputs inputs;
  const auto attempt = [&inputs](const auto& work) {
    try {
      work();
      return true;
    } catch (const InputError& error) {
      inputs.fail(error.what());
      return false;
    }
  };
  for (const std::string& path : paths) {
    io::FolderScan scan;
    bool complete = attempt([&] { scan = scan_path(path, options, inputs); });
    for (const std::string& error : scan.errors) inputs.fail(error);
    // A folder with one model goes by the folder's name.
    const bool is_one_model = scan.inputs.size() == 1 && scan.errors.empty() &&
                              scan.inputs[0] == path / scan.inputs[0].filename();
    std::set<std::string> files_read;
    for (const fs::path& file : scan.inputs) {
      const fs::path name = is_one_model ? fs::path(path) : file;
      complete = attempt([&] { add_checkpoint(name, options, inputs, files_read); }) && complete;
    }
    if (complete) note_unread(scan, files_read);
  }
  drop_repeated_splits(inputs.checkpoints);
  print_reading_notes(inputs.checkpoints);
  require_options_used(inputs, options);
  return inputs;
}

Inputs open_whole(const std::string& path, const ReadSettings& options, OptionUse use) {
  Inputs inputs;
  const io::FolderScan scan = scan_path(path, options, inputs);
  std::set<std::string> files_read;
  add_checkpoint(path, options, inputs, files_read);
  note_unread(scan, files_read);
  print_reading_notes(inputs.checkpoints);
  if (use == OptionUse::required) require_options_used(inputs, options);
  return inputs;
}

void print_reading_notes(std::span<const Checkpoint> checkpoints) {
  std::vector<std::string> notes;
  for (const Checkpoint& checkpoint : checkpoints) {
    notes.insert(notes.end(), checkpoint.notes().begin(), checkpoint.notes().end());
  }
  print_notes(notes, "notes on the inputs");
}

void require_floats(const Checkpoint& checkpoint, const std::string& name) {
  for (const std::string& entry : {name, name + "[0]"}) {
    if (checkpoint.contains(entry) || !checkpoint.contains(entry + io::kCodesSuffix)) continue;
    throw InputError(
        fmt::format("{}: '{}' is quantized, and is needed as floats; 'quantize --tensors' chooses "
                    "what to quantize",
                    checkpoint.path().string(), entry));
  }
}

}  // namespace fp4lab::cli
