// The results of `layer`, and their reports.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/layers/summary.hpp"
#include "fp4lab/layer.hpp"
#include "report/labels.hpp"
#include "report/pairs.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct LayerOutline {
  std::string name;
  std::int64_t rows = 0;  // as recorded, before any sampling
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  std::string source{};
  Labels labels{};         // "layer" is always among them, and is `name`
  std::int64_t parts = 1;  // over which Wgrad is summed
};

struct LayerAnalysis {
  std::vector<Recipe> recipes;  // the first is the baseline of every comparison
  LayerSettings settings;
  std::vector<LayerOutline> layers{};
  std::vector<std::vector<LayerError>> errors{};  // by recipe, and then by layer
  Labelling labelling{};
  LabelNames summed{};  // the labels that tell a layer's parts apart
  std::vector<Orphan> orphans{};
  std::vector<std::string> failures{};  // of the inputs that could not be used
};

/// One recipe over the members of a group.
detail::RecipeSummary summarize_group(const LayerAnalysis& analysis, const LabelGroup& group,
                                      std::size_t recipe);

/// What reports call a product and its operands.
struct ProductNames {
  std::string_view key;
  std::string_view title;
  std::string_view left;
  std::string_view right;
};

inline constexpr std::array<ProductNames, 3> kProductNames = {
    {{"y", "y", "x", "w"}, {"dx", "dx", "dy", "w"}, {"dw", "dW", "dy", "x"}}};

/// They refer to `analysis`, which must outlive them.
Records layer_records(const LayerAnalysis& analysis);
/// "3 layers: a, b, c", the worst first, of those whose dW/noise is below √3 under a recipe.
std::string noisy_layers(const LayerAnalysis& analysis, std::size_t recipe);
std::string layer_text(const LayerAnalysis& analysis, bool detailed, const Page& page);

}  // namespace fp4lab::report
