// The tensors that a pattern finds among a run's files.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "batch/path_pattern.hpp"
#include "cli/inputs.hpp"
#include "cli/pair.hpp"

namespace fp4lab::cli {

struct Dumped {
  report::Labels labels;
  std::string path;
  std::optional<std::string> entry{};  // if the pattern names one

  [[nodiscard]] std::string text() const { return entry ? path + "::" + *entry : path; }
};

/// Opens each file once, and only when it is needed. What cannot be used is added to the errors
/// of `inputs`, once, without being printed.
class DumpFiles {
 public:
  explicit DumpFiles(Inputs& inputs) : inputs_(inputs) {}

  /// In the order of their labels. Throws InputError if there is none, or two have the same labels.
  std::vector<Dumped> find(const batch::PathPattern& pattern);

  /// Null if it cannot be read.
  const Checkpoint* open(const std::string& path);
  /// The entry that was named, or else the file's only tensor of floats.
  std::optional<Place> place_of(const Dumped& dumped);

  void fail(const std::string& message);

 private:
  void add_entries(const batch::PathMatch& match, const batch::NamePattern& entry,
                   std::vector<Dumped>& found);

  Inputs& inputs_;
  std::map<std::string, std::optional<Checkpoint>> opened_;
  std::set<std::string> failures_;
};

}  // namespace fp4lab::cli
