#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "fp4lab/layer.hpp"
#include "fp4lab/recipe.hpp"

namespace fp4lab {

/// A linear layer, or the like layers of all the experts of a block.
struct LinearLayer {
  std::string name{};
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  std::int64_t stored = 1;     ///< How many such matrices there are...
  double active = 1;           ///< ...and how many of them a token passes through, on average.
  bool selected = true;        ///< Whether the recipe may be applied to it.
  double damage = kUndefined;  ///< Larger is worse.
};

/// The matrix products of a model. Work is counted in forward multiply-adds per token.
struct ModelShape {
  std::vector<LinearLayer> layers{};  ///< From the input to the output.
  /// These stay in BF16 under every recipe, and in the FP8 baseline too.
  double head_work = 0;       ///< The output head, and the routers of experts.
  double attention_work = 0;  ///< The two causal attention products.
  /// What had to be assumed or left out, a sentence each.
  std::vector<std::string> assumptions{};
  /// The parameters outside `layers`, such as the embedding's. They are stored in BF16.
  double other_weights = 0;
};

/// Sizes a decoder from a Hugging Face config.json. A `sequence` of 0 leaves out the attention
/// products. Throws InputError, naming the file and what cannot be sized.
[[nodiscard]] ModelShape read_model_config(const std::filesystem::path& path,
                                           std::int64_t sequence = 0);

enum class DamageMeasure {
  products,  ///< The mean of the next three, or of those that the layer has.
  y,         ///< The squared error of that product, over its sum of squares.
  dx,
  dw,
  loss,  ///< `LayerError::loss_variance`
};

/// Infinite if an output is not finite, and 0 without error. Undefined if it needs a missing dy.
[[nodiscard]] double layer_damage(const LayerError& error, DamageMeasure measure);

/// Dense peak rates in PFLOP/s.
struct GpuRates {
  std::string_view name{};
  double fp4 = 0;
  double fp8 = 0;
  double bf16 = 0;
};

inline constexpr GpuRates kGb200 = {"GB200", 10, 5, 2.5};
inline constexpr GpuRates kGb300 = {"GB300", 15, 5, 2.5};

enum class Precision { recipe, fp8, bf16 };

/// Which layers are kept in BF16 first. Layers that runtimes fuse count as one.
enum class Ranking {
  damage,           ///< For a relative error: the mean, weighted by work.
  damage_per_work,  ///< For a damage that adds up over layers, as `DamageMeasure::loss` does.
  ends,             ///< The last and the first by turns. Only an infinite damage goes before.
};

struct PlanSettings {
  /// The share of the linear layers' work that may be kept in BF16, from 0 to 1.
  double budget = 0.15;
  Precision unselected = Precision::fp8;
  Ranking ranking = Ranking::damage;
};

struct PlannedLayer {
  LinearLayer layer{};
  double share = 0;  ///< Of the linear layers' work.
  Precision precision = Precision::recipe;
  std::string fused{};  ///< Equal for layers that runtimes load as one, such as q, k and v.
};

/// Bytes with every linear layer in BF16, with every one in FP8, and under the plan.
struct Footprint {
  double bf16 = 0;
  double fp8 = 0;
  double planned = 0;

  [[nodiscard]] double bits_per_value() const { return 16 * planned / bf16; }
};

struct PrecisionPlan {
  Recipe recipe;
  /// The selected layers, worst first, and then the others.
  std::vector<PlannedLayer> layers{};
  double kept_share = 0;  ///< Of the linear layers' work, that of the selected ones kept in BF16.

  /// The work of the whole model at each of the tensor cores' rates, as a mean over the three
  /// products. A product runs at the rate of Blackwell's instruction for it, or else at BF16's.
  double fp4_work = 0;
  double fp8_work = 0;
  double bf16_work = 0;
  double fixed_work = 0;  ///< The part of `bf16_work` that the FP8 baseline does in BF16 too.

  Footprint weights{};  ///< One copy of the whole model, with linear layers as Fprop reads them.
  Footprint inputs{};   ///< Per token, each layer's x as it is saved for Wgrad.
  Footprint linear_weights{};  ///< The part of `weights` that is the linear layers'.
};

/// Goes down the ranking and keeps each layer that still fits the budget, together with the
/// selected ones that runtimes fuse with it, which their names tell. If no layer has a damage, it
/// keeps the last ones. Throws InputError for a budget or a size that is impossible.
[[nodiscard]] PrecisionPlan plan_precision(const ModelShape& model, const Recipe& recipe,
                                           const PlanSettings& settings = {});

/// The speed-up over linear layers in FP8, if every product ran at its peak rate and nothing else
/// took any time. Undefined for a model without work.
[[nodiscard]] double speedup_ceiling(const PrecisionPlan& plan, const GpuRates& gpu);

}  // namespace fp4lab
