// The recorded layers that `layer` and `plan` work on.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/outputs.hpp"
#include "cli/recordings/pairing.hpp"

namespace fp4lab::cli {

inline constexpr Flag kDryRun = {"--dry-run", "",
                                 "List the pairs of x, w and dy, and the orphans, and stop"};
inline constexpr Flag kSumWgrad = {
    "--sum-wgrad", "LABELS",
    "Add up dW in FP32 over these labels, as training does over rank,microbatch", Occurs::repeated};

/// A layer or an expert at one point of a run.
struct RecordedLayer {
  report::Labels labels;    // without those that Wgrad is summed over
  std::vector<Pair> parts;  // one, unless it is summed

  [[nodiscard]] const std::string& name() const { return parts.front().layer(); }
  [[nodiscard]] bool has_dy() const { return parts.front().dy.has_value(); }
  [[nodiscard]] std::int64_t rows() const;
};

struct Recording {
  Inputs inputs{};
  report::Labelling labelling{};
  report::LabelNames summed{};
  std::vector<RecordedLayer> layers{};  // in the order of --by, and then of their other labels
  std::vector<report::Orphan> orphans{};
};

/// Only the layers that `globs` select, or all if there are none. Types and shapes are checked.
/// With patterns, what cannot be used is reported and the rest is kept. Throws InputError, also if
/// there is no layer, except in a dry run.
Recording open_recording(const Arguments& arguments, const std::vector<std::string>& globs);

/// The report of --dry-run. Returns the exit status.
int list_pairs(const Recording& recording, Outputs& outputs, const Arguments& arguments);

}  // namespace fp4lab::cli
