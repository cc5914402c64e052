// The results of `layer`, and their reports.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "fp4lab/layer.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

struct LayerOutline {
  std::string name;
  std::int64_t rows = 0;  // as recorded, before any sampling
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
};

struct LayerAnalysis {
  std::string source;
  std::vector<Recipe> recipes;  // the first is the baseline of every comparison
  LayerSettings settings;
  std::vector<LayerOutline> layers{};
  std::vector<std::vector<LayerError>> errors{};  // by recipe, and then by layer
};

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
std::string layer_text(const LayerAnalysis& analysis, bool detailed, const Page& page);

}  // namespace fp4lab::report
