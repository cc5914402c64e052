#include "cli/inputs.hpp"

#include <fmt/format.h>

#include <set>

#include "cli/command.hpp"
#include "cli/terminal.hpp"
#include "fp4lab/error.hpp"
#include "io/folder.hpp"
#include "io/quantized_format.hpp"

namespace fp4lab::cli {
namespace {

namespace fs = std::filesystem;

io::FolderScan scan_path(const fs::path& path, Inputs& inputs) {
  std::error_code ignored;
  io::FolderScan scan =
      fs::is_directory(path, ignored) ? io::scan_folder(path) : io::FolderScan{{path}, {}};
  inputs.files.insert(inputs.files.end(), scan.inputs.begin(), scan.inputs.end());
  inputs.files.insert(inputs.files.end(), scan.others.begin(), scan.others.end());
  return scan;
}

void add_checkpoint(const fs::path& path, Inputs& inputs, std::set<std::string>& files_read) {
  for (const Entry& entry : inputs.checkpoints.emplace_back(path).entries()) {
    if (files_read.insert(entry.file).second) inputs.files.emplace_back(entry.file);
  }
}

void note_unread(const io::FolderScan& scan, const std::set<std::string>& files_read) {
  std::vector<std::string> notes;
  for (const fs::path& file : scan.others) {
    if (files_read.contains(file.string())) continue;
    notes.push_back("passed over " + file.string() +
                    ": not in the index, or in a format that is not read");
  }
  print_notes(notes, "files were passed over");
}

}  // namespace

void Inputs::fail(const std::string& message) {
  print_error(message);
  errors.push_back(message);
}

int Inputs::status() const {
  return errors.empty() ? kSuccess : kBadInput;
}

Inputs open_each(const std::vector<std::string>& paths) {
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
    bool complete = attempt([&] { scan = scan_path(path, inputs); });
    std::set<std::string> files_read;
    for (const fs::path& file : scan.inputs) {
      // A folder with one model goes by the folder's name.
      const fs::path name = scan.inputs.size() == 1 ? fs::path(path) : file;
      complete = attempt([&] { add_checkpoint(name, inputs, files_read); }) && complete;
    }
    if (complete) note_unread(scan, files_read);
  }
  return inputs;
}

Inputs open_whole(const std::string& path) {
  Inputs inputs;
  const io::FolderScan scan = scan_path(path, inputs);
  std::set<std::string> files_read;
  add_checkpoint(path, inputs, files_read);
  note_unread(scan, files_read);
  return inputs;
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
