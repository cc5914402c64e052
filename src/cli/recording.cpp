#include "cli/recording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>

#include "analysis/layers/summary.hpp"
#include "cli/flags.hpp"
#include "cli/gemm_flags.hpp"
#include "cli/groups.hpp"
#include "cli/inputs.hpp"
#include "cli/name_filter.hpp"
#include "cli/progress.hpp"
#include "cli/terminal.hpp"
#include "io/context.hpp"
#include "recipe/products.hpp"
#include "report/ranking.hpp"

namespace fp4lab::cli {
namespace {

/// "LAYER." for the entry LAYER.part, and "" for the entry `part` itself.
std::optional<std::string> prefix_of(const std::string& entry, const std::string& part) {
  if (entry != part && !entry.ends_with('.' + part)) return std::nullopt;
  return entry.substr(0, entry.size() - part.size());
}

std::string layer_name(const std::string& prefix) {
  return prefix.empty() ? "layer" : prefix.substr(0, prefix.size() - 1);
}

std::string layer_context(const Checkpoint& checkpoint, const std::string& name) {
  return fmt::format("{}: layer '{}'", checkpoint.path().string(), name);
}

/// A layer's entries, mapped for as long as this lives.
class MappedLayer {
 public:
  MappedLayer(const Checkpoint& checkpoint, const std::string& prefix)
      : x_(checkpoint.read(prefix + "x")), w_(checkpoint.read(prefix + "w")) {
    if (checkpoint.contains(prefix + "dy")) dy_ = checkpoint.read(prefix + "dy");
  }

  [[nodiscard]] bool has_experts() const { return w_.view().shape().size() > 2; }

  /// The whole layer, or each of its experts.
  [[nodiscard]] std::vector<LayerTensors> parts(const std::optional<Groups>& groups) const {
    if (!has_experts()) {
      return {{x_.view(), w_.view(), dy_ ? std::optional(dy_->view()) : std::nullopt}};
    }
    if (!groups)
      throw InputError("w has over two axes; only 'layer --groups' takes the weights of experts");
    const std::vector<TensorView> x = split_groups(x_.view(), *groups);
    const std::vector<TensorView> w = split_groups(w_.view(), {});
    const auto dy = dy_ ? split_groups(dy_->view(), *groups) : std::vector<TensorView>();
    if (w.size() != x.size() || (dy_ && dy.size() != x.size())) {
      throw InputError(fmt::format("x has {} groups, and {} has {}", x.size(),
                                   w.size() != x.size() ? "w" : "dy",
                                   w.size() != x.size() ? w.size() : dy.size()));
    }
    std::vector<LayerTensors> experts;
    for (std::size_t g = 0; g < x.size(); ++g) {
      experts.push_back({x[g], w[g], dy_ ? std::optional(dy[g]) : std::nullopt});
    }
    return experts;
  }

 private:
  StoredTensor x_;
  StoredTensor w_;
  std::optional<StoredTensor> dy_;
};

std::vector<std::string> complete_prefixes(const Checkpoint& checkpoint) {
  std::vector<std::string> prefixes;
  std::vector<std::string> notes;
  for (const Entry& entry : checkpoint.entries()) {
    for (const std::string part : {"x", "w", "dy"}) {
      if (const auto coded = prefix_of(entry.name, part + ".codes"))
        require_floats(checkpoint, *coded + part);
      const std::optional<std::string> prefix = prefix_of(entry.name, part);
      if (!prefix) continue;
      const std::string needed = *prefix + (checkpoint.contains(*prefix + "x") ? "w" : "x");
      if (!checkpoint.contains(needed)) {
        notes.push_back(fmt::format("skipped '{}': there is no '{}'", entry.name, needed));
      } else if (part == "x") {
        prefixes.push_back(*prefix);
      }
    }
  }
  print_notes(notes, "entries lack their partners");
  return prefixes;
}

void add_layer(Recording& recording, const std::string& prefix) {
  const MappedLayer mapped(recording.checkpoint, prefix);
  const std::vector<LayerTensors> parts = mapped.parts(recording.groups);
  for (std::size_t g = 0; g < parts.size(); ++g) {
    const auto& [x, w, dy] = parts[g];
    detail::check_layer_shapes(x.shape(), w.shape(), dy ? &dy->shape() : nullptr);
    RecordedLayer layer = {
        {layer_name(prefix), x.rows(), w.cols(), w.rows()}, prefix, dy.has_value()};
    if (mapped.has_experts()) {
      layer.outline.name += fmt::format("[{}]", g);
      layer.group = g;
    }
    recording.layers.push_back(std::move(layer));
  }
  if (!mapped.has_experts()) return;
  const Entry& x = recording.checkpoint.entry(prefix + "x");
  if (const auto note = rows_left_out(*recording.groups, x.shape, x.name)) print_note(*note);
}

std::int64_t work_of(const RecordedLayer& layer, const LayerSettings& settings) {
  constexpr double kUnit = 1024;  // keeps the count of any layer within 64 bits
  const report::LayerOutline& outline = layer.outline;
  const auto rows = settings.rows > 0 ? std::min(settings.rows, outline.rows) : outline.rows;
  return static_cast<std::int64_t>(static_cast<double>(outline.inputs * outline.outputs) / kUnit *
                                   static_cast<double>(rows) * (layer.has_dy ? 3 : 1));
}

void note_surprises(const report::LayerAnalysis& analysis) {
  std::vector<std::string> fallbacks;
  std::vector<std::string> non_finite;
  std::set<std::string> seen;
  const auto add_once = [&seen](std::vector<std::string>& notes, const std::string& note) {
    if (seen.insert(note).second) notes.push_back(note);
  };
  for (std::size_t i = 0; i < analysis.recipes.size(); ++i) {
    const Recipe& recipe = analysis.recipes[i];
    const std::vector<LayerError>& errors = analysis.errors[i];
    for (std::size_t layer = 0; layer < errors.size(); ++layer) {
      for (std::size_t index = 0; index < detail::kProducts.size(); ++index) {
        const ProductError* product = detail::product_of(errors[layer], index);
        if (product == nullptr) continue;
        if (product->fell_back) {
          add_once(
              fallbacks,
              fmt::format("Blackwell cannot multiply '{}' by '{}', so the model 'fp32' was used",
                          recipe.scheme(detail::kProducts[index].left).name(),
                          recipe.scheme(detail::kProducts[index].right).name()));
        }
        if (product->stats.non_finite == 0) continue;
        add_once(non_finite,
                 fmt::format("'{}' has NaN or infinite outputs, which its errors leave out",
                             analysis.layers[layer].name));
      }
    }
  }
  print_notes(fallbacks, "pairs of schemes were accumulated in fp32");
  print_notes(non_finite, "layers have such outputs");
}

}  // namespace

bool holds_recording(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.entries(), [](const Entry& entry) {
    return prefix_of(entry.name, "x").has_value();
  });
}

Recording find_layers(const Checkpoint& checkpoint, const Arguments& arguments) {
  Recording recording = {checkpoint, read_groups(arguments, &checkpoint)};
  const std::vector<std::string> prefixes = complete_prefixes(checkpoint);
  for (const std::size_t i : report::by_name(prefixes)) {
    io::with_context(layer_context(checkpoint, layer_name(prefixes[i])),
                     [&] { add_layer(recording, prefixes[i]); });
  }
  if (recording.layers.empty()) {
    throw InputError(checkpoint.path().string() +
                     ": there is no recorded layer: one is LAYER.x [M, K], LAYER.w [N, K] and "
                     "perhaps LAYER.dy [M, N]");
  }
  const auto is_expert = [](const RecordedLayer& layer) { return layer.group.has_value(); };
  if (recording.groups && std::ranges::none_of(recording.layers, is_expert)) {
    throw InputError("--groups: no layer has experts, whose w is [groups, N, K]");
  }
  return recording;
}

std::vector<bool> selected_by_name(const std::vector<std::string>& names,
                                   const Arguments& arguments) {
  NameFilter filter(arguments.all(kTensors));
  std::vector<bool> selected;
  selected.reserve(names.size());
  for (const std::string& name : names) selected.push_back(filter.selects(name));
  filter.require_every_pattern_used(std::vector<std::string_view>(names.begin(), names.end()));
  return selected;
}

LayerSettings layer_settings(const Arguments& arguments) {
  constexpr std::int64_t kMostSeeds = 10'000;
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  const auto seed = integer_value(arguments, kSeed, 0, kLargest).value_or(0);
  return {.pass = {{.seed = static_cast<std::uint64_t>(seed)}, gemm_settings(arguments)},
          .draws = integer_value(arguments, kSeeds, 1, kMostSeeds).value_or(1),
          .rows = integer_value(arguments, kRows, 1, std::numeric_limits<int>::max()).value_or(0)};
}

report::LayerAnalysis analyze_recording(const Recording& recording, std::vector<Recipe> recipes,
                                        LayerSettings settings, int threads) {
  report::LayerAnalysis analysis = {recording.checkpoint.path().string(), std::move(recipes),
                                    settings};
  analysis.errors.resize(analysis.recipes.size());
  double total = 0;
  for (const RecordedLayer& layer : recording.layers) {
    total += static_cast<double>(work_of(layer, settings));
  }
  {
    Progress progress(total, threads);
    for (const RecordedLayer& layer : recording.layers) {
      const std::string& name = layer.outline.name;
      const MappedLayer mapped(recording.checkpoint, layer.prefix);
      settings.pass.draw.layer = layer_number(name);
      const std::vector<LayerError> errors =
          io::with_context(layer_context(recording.checkpoint, name), [&] {
            return analyze_layer(mapped.parts(recording.groups)[layer.group.value_or(0)],
                                 analysis.recipes, settings,
                                 progress.step(name, work_of(layer, settings)));
          });
      analysis.layers.push_back(layer.outline);
      for (std::size_t i = 0; i < errors.size(); ++i) analysis.errors[i].push_back(errors[i]);
    }
  }
  note_surprises(analysis);
  return analysis;
}

}  // namespace fp4lab::cli
