// Where a command's results go.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "io/output_file.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::cli {

class Outputs {
 public:
  /// Opens the files of --json, --csv and --html, so that a bad path stops the command before its
  /// work. Throws if one of them, or --output, names an input or another output.
  explicit Outputs(const Arguments& arguments, std::span<const std::filesystem::path> inputs = {});

  /// Writes the files, and prints the text, if there is one, unless a file takes standard output.
  void write(const std::function<report::Records()>& records,
             const std::function<std::string(const report::Page&)>& text,
             const std::function<std::string()>& html = {});

 private:
  struct Destination {
    std::string_view flag;
    std::unique_ptr<io::OutputFile> file;  // null for standard output
  };
  std::vector<Destination> destinations_;
};

}  // namespace fp4lab::cli
