// Opening the paths on the command line.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/flags/reading.hpp"
#include "fp4lab/files.hpp"

namespace fp4lab::cli {

struct Inputs {
  std::vector<Checkpoint> checkpoints{};
  std::vector<std::string> errors{};  // already printed
  /// Every file that was named or read, so that no output replaces one.
  std::vector<std::filesystem::path> files{};

  /// Prints and records why an input cannot be used.
  void fail(const std::string& message);
  [[nodiscard]] int status() const;
};

/// Each file of a plain folder is a checkpoint of its own. What cannot be read is reported, and
/// the rest is kept.
Inputs open_each(const std::vector<std::string>& paths, const ReadSettings& options = {});

/// Whether the options must fit some entry, or may be meant for a file that a flag names.
enum class OptionUse : std::uint8_t { required, optional };

/// One checkpoint, even for a folder. Throws InputError.
Inputs open_whole(const std::string& path, const ReadSettings& options = {},
                  OptionUse use = OptionUse::required);

/// Prints what the readers passed over or assumed.
void print_reading_notes(std::span<const Checkpoint> checkpoints);

/// Throws InputError if the checkpoint has `name`, or groups of it, only as codes.
void require_floats(const Checkpoint& checkpoint, const std::string& name);

}  // namespace fp4lab::cli
