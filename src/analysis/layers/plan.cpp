#include "fp4lab/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "checkpoint/roles.hpp"
#include "fp4lab/error.hpp"
#include "numeric/float_mode.hpp"
#include "recipe/products.hpp"
#include "tensor/gemm_plan.hpp"

namespace fp4lab {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double relative_error(const ErrorStats& stats) {
  if (stats.non_finite > 0) return kInfinity;
  return stats.squared_error == 0 ? 0 : stats.squared_error / stats.signal;
}

double work_of(const LinearLayer& layer) {
  return static_cast<double>(layer.inputs) * static_cast<double>(layer.outputs) * layer.active;
}

std::vector<PlannedLayer> with_shares(const std::vector<LinearLayer>& layers) {
  double total = 0;
  std::vector<std::string> names;
  for (const LinearLayer& layer : layers) {
    const bool active_fits = layer.active >= 0 && layer.active <= static_cast<double>(layer.stored);
    if (std::min(layer.inputs, layer.outputs) < 0 || !active_fits) {
      throw InputError(fmt::format("the layer '{}' has an impossible size", layer.name));
    }
    total += work_of(layer);
    names.push_back(layer.name);
  }
  std::vector<PlannedLayer> planned;
  planned.reserve(layers.size());
  for (const checkpoint::TensorRole& role : checkpoint::layer_roles(names)) {
    const LinearLayer& layer = layers[planned.size()];
    planned.push_back(
        {layer, total > 0 ? work_of(layer) / total : 0, Precision::recipe, role.fused});
  }
  return planned;
}

struct FusedSet {
  std::vector<const PlannedLayer*> layers{};
  double share = 0;
  double damage = kUndefined;  // as the ranking has it
};

/// In the model's order.
std::vector<FusedSet> selected_sets(const std::vector<PlannedLayer>& layers, Ranking ranking) {
  std::vector<FusedSet> sets;
  std::map<std::string_view, std::size_t> places;
  for (const PlannedLayer& planned : layers) {
    if (!planned.layer.selected) continue;
    const auto [place, is_new] = places.try_emplace(planned.fused, sets.size());
    FusedSet& set = is_new ? sets.emplace_back() : sets[place->second];
    set.layers.push_back(&planned);
    set.share += planned.share;
    const double weight = ranking == Ranking::damage_per_work ? 1 : planned.share;
    const double damage = weight * planned.layer.damage;
    if (!std::isnan(damage)) set.damage = damage + (std::isnan(set.damage) ? 0 : set.damage);
  }
  for (FusedSet& set : sets) set.damage /= set.share > 0 ? set.share : 1;
  return sets;
}

/// Among equals the later layer goes first, since late layers suffer most (arXiv 2509.25149).
void rank(std::vector<FusedSet>& sets, Ranking ranking) {
  std::ranges::reverse(sets);
  if (ranking != Ranking::ends) {
    std::ranges::stable_sort(sets, std::greater(), [](const FusedSet& set) {
      return std::isnan(set.damage) ? -kInfinity : set.damage;
    });
    return;
  }
  std::vector<FusedSet> by_turns;
  by_turns.reserve(sets.size());
  for (std::size_t i = 0; i < sets.size(); ++i) {
    by_turns.push_back(std::move(sets[i % 2 == 0 ? i / 2 : sets.size() - 1 - i / 2]));
  }
  // Clang 14 cannot instantiate the subrange that the form for ranges returns.
  // NOLINTNEXTLINE(modernize-use-ranges)
  std::stable_partition(by_turns.begin(), by_turns.end(),
                        [](const FusedSet& set) { return std::isinf(set.damage); });
  sets = std::move(by_turns);
}

void spend_budget(PrecisionPlan& plan, const std::vector<FusedSet>& sets, double budget) {
  constexpr double kRoundingSlack = 1e-12;  // so that three tenths fit a budget of 30%
  const bool measured =
      std::ranges::any_of(sets, [](const FusedSet& set) { return !std::isnan(set.damage); });
  bool open = true;
  for (const FusedSet& set : sets) {
    const bool fits = plan.kept_share + set.share <= budget + kRoundingSlack;
    // Without measurements, nothing speaks for a small layer from further up the model.
    open = open && (fits || measured);
    const bool keeps = open && fits && (!measured || set.damage > 0);
    plan.kept_share += keeps ? set.share : 0;
    for (auto layer = set.layers.rbegin(); layer != set.layers.rend(); ++layer) {
      plan.layers.emplace_back(**layer).precision = keeps ? Precision::bf16 : Precision::recipe;
    }
  }
}

double stored_bytes(const Scheme& scheme, const Shape& shape) {
  const Storage storage = storage_of(scheme, shape);
  return static_cast<double>(storage.rows * storage.code_row_bytes + storage.scale_bytes +
                             storage.tensor_scales * std::int64_t{sizeof(float)});
}

double weight_bytes(const LinearLayer& layer, const Recipe& recipe) {
  return static_cast<double>(layer.stored) *
         stored_bytes(recipe.scheme(Operand::fprop_w), {layer.outputs, layer.inputs});
}

double input_bytes(const LinearLayer& layer, const Recipe& recipe) {
  constexpr std::int64_t kTokens = 8192;  // among which the scales are shared
  return layer.active * stored_bytes(recipe.scheme(Operand::wgrad_x), {layer.inputs, kTokens}) /
         kTokens;
}

/// An instruction's rate goes with the values of K that it takes in a step. Operands that no
/// instruction takes are decoded to BF16 first.
void add_work(PrecisionPlan& plan, const LinearLayer& layer, const Recipe& recipe) {
  for (const detail::LayerProduct& product : detail::kProducts) {
    const std::optional<detail::Instruction> instruction = detail::find_instruction(
        Accumulation::blackwell, recipe.scheme(product.left), recipe.scheme(product.right));
    const std::int64_t depth = instruction ? instruction->depth : 0;
    double& work = depth >= 64 ? plan.fp4_work : depth >= 32 ? plan.fp8_work : plan.bf16_work;
    work += work_of(layer);
  }
}

void add_costs(PrecisionPlan& plan, double other_weights) {
  const Recipe fp8 = "fp8";
  const Recipe bf16 = "bf16";
  for (const auto& [layer, share, precision, fused] : plan.layers) {
    const Recipe& own = precision == Precision::recipe ? plan.recipe
                        : precision == Precision::fp8  ? fp8
                                                       : bf16;
    add_work(plan, layer, own);
    for (const auto& [footprint, bytes] :
         {std::pair(&plan.linear_weights, &weight_bytes), std::pair(&plan.inputs, &input_bytes)}) {
      footprint->bf16 += bytes(layer, bf16);
      footprint->fp8 += bytes(layer, fp8);
      footprint->planned += bytes(layer, own);
    }
  }
  for (double* work : {&plan.fp4_work, &plan.fp8_work, &plan.bf16_work}) {
    *work /= detail::kProducts.size();
  }
  plan.bf16_work += plan.fixed_work;
  const auto [in_bf16, in_fp8, planned] = plan.linear_weights;
  const double others = 2 * other_weights;
  plan.weights = {in_bf16 + others, in_fp8 + others, planned + others};
}

}  // namespace

double layer_damage(const LayerError& error, DamageMeasure measure) {
  const numeric::DefaultFloatMode float_mode;
  const double y = relative_error(error.y.stats);
  const double dx = error.dx ? relative_error(error.dx->stats) : kUndefined;
  const double dw = error.dw ? relative_error(error.dw->stats) : kUndefined;
  switch (measure) {
    case DamageMeasure::y:
      return y;
    case DamageMeasure::dx:
      return dx;
    case DamageMeasure::dw:
      return dw;
    case DamageMeasure::loss:
      return error.y.stats.non_finite > 0 || std::isinf(dx) ? kInfinity : error.loss_variance;
    case DamageMeasure::products:
      break;
  }
  return error.dx && error.dw ? (y + dx + dw) / 3 : y;
}

PrecisionPlan plan_precision(const ModelShape& model, const Recipe& recipe,
                             const PlanSettings& settings) {
  const numeric::DefaultFloatMode float_mode;
  if (!(settings.budget >= 0 && settings.budget <= 1)) {
    throw InputError(
        fmt::format("the budget must be a share from 0 to 1, not {}", settings.budget));
  }
  PrecisionPlan plan = {.recipe = recipe, .fixed_work = model.head_work + model.attention_work};
  const std::vector<PlannedLayer> layers = with_shares(model.layers);
  std::vector<FusedSet> sets = selected_sets(layers, settings.ranking);
  rank(sets, settings.ranking);
  spend_budget(plan, sets, settings.budget);
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    if (!layer->layer.selected) plan.layers.emplace_back(*layer).precision = settings.unselected;
  }
  add_costs(plan, model.other_weights);
  return plan;
}

double speedup_ceiling(const PrecisionPlan& plan, const GpuRates& gpu) {
  const numeric::DefaultFloatMode float_mode;
  const double linear = plan.fp4_work + plan.fp8_work + plan.bf16_work - plan.fixed_work;
  const double baseline = linear / gpu.fp8 + plan.fixed_work / gpu.bf16;
  const double planned =
      plan.fp4_work / gpu.fp4 + plan.fp8_work / gpu.fp8 + plan.bf16_work / gpu.bf16;
  return planned > 0 ? baseline / planned : kUndefined;
}

}  // namespace fp4lab
