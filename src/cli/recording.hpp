// The recorded layers of a checkpoint: what `layer` and `plan` share.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "fp4lab/files.hpp"
#include "report/layers.hpp"

namespace fp4lab::cli {

inline constexpr Flag kSeeds = {"--seeds", "N", "Repeat stochastic rounding with N seeds"};
inline constexpr Flag kSeed = {"--seed", "N",
                               "The first seed, which also picks the rows; by default 0"};
inline constexpr Flag kRows = {"--rows", "N", "Sample N rows of x and dy, in whole runs of 16"};

/// A layer, or one expert of it.
struct RecordedLayer {
  report::LayerOutline outline;
  std::string prefix;  // of its entries
  bool has_dy = false;
  std::optional<std::size_t> group{};
};

struct Recording {
  Checkpoint checkpoint;
  std::optional<Groups> groups{};
  std::vector<RecordedLayer> layers{};  // by name, with numbers in their order
};

/// Whether some entry is the x of a layer.
bool holds_recording(const Checkpoint& checkpoint);

/// Checks every layer's types and shapes, and notes entries that lack their partners.
/// Throws InputError, also if there is no layer.
Recording find_layers(const Checkpoint& checkpoint, const Arguments& arguments);

/// Whether --tensors selects each layer. Throws InputError for a pattern that selects none.
std::vector<bool> selected_by_name(const std::vector<std::string>& names,
                                   const Arguments& arguments);

/// Throws InputError, naming the flag.
LayerSettings layer_settings(const Arguments& arguments);

/// Shows progress, and notes values that are not finite and products that fell back to fp32.
report::LayerAnalysis analyze_recording(const Recording& recording, std::vector<Recipe> recipes,
                                        LayerSettings settings, int threads);

}  // namespace fp4lab::cli
