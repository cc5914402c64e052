#include "fp4lab/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "fp4lab/error.hpp"
#include "numeric/float_mode.hpp"
#include "recipe/products.hpp"
#include "scheme/spec.hpp"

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
  for (const LinearLayer& layer : layers) {
    const bool active_fits = layer.active >= 0 && layer.active <= static_cast<double>(layer.stored);
    if (std::min(layer.inputs, layer.outputs) < 0 || !active_fits) {
      throw InputError(fmt::format("the layer '{}' has an impossible size", layer.name));
    }
    total += work_of(layer);
  }
  std::vector<PlannedLayer> planned;
  planned.reserve(layers.size());
  for (const LinearLayer& layer : layers) {
    planned.push_back({layer, total > 0 ? work_of(layer) / total : 0});
  }
  return planned;
}

/// Among equals the later layer goes first, since late layers suffer most (arXiv 2509.25149).
void rank(std::vector<PlannedLayer>& layers) {
  std::ranges::reverse(layers);
  std::ranges::stable_sort(layers, std::greater(), [](const PlannedLayer& planned) {
    const LinearLayer& layer = planned.layer;
    return std::pair(layer.selected, std::isnan(layer.damage) ? -kInfinity : layer.damage);
  });
}

void spend_budget(PrecisionPlan& plan, const PlanSettings& settings) {
  constexpr double kRoundingSlack = 1e-12;  // so that three tenths fit a budget of 30%
  const bool measured = std::ranges::any_of(
      plan.layers, [](const PlannedLayer& planned) { return !std::isnan(planned.layer.damage); });
  bool open = true;
  for (PlannedLayer& planned : plan.layers) {
    if (!planned.layer.selected) {
      planned.precision = settings.unselected;
      continue;
    }
    const bool fits = plan.kept_share + planned.share <= settings.budget + kRoundingSlack;
    // Without measurements, nothing speaks for a small layer from further up the model.
    open = open && (fits || measured);
    const bool gains = !measured || planned.layer.damage > 0;
    if (!open || !fits || !gains) continue;
    planned.precision = Precision::bf16;
    plan.kept_share += planned.share;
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

void add_work(PrecisionPlan& plan, const LinearLayer& layer, const Recipe& recipe) {
  const auto bits = [&](Operand operand) {
    return numeric::total_bits(recipe.scheme(operand).spec().element);
  };
  for (const detail::LayerProduct& product : detail::kProducts) {
    const int widest = std::max(bits(product.left), bits(product.right));
    double& work = widest <= 4 ? plan.fp4_work : widest <= 8 ? plan.fp8_work : plan.bf16_work;
    work += work_of(layer);
  }
}

void add_costs(PrecisionPlan& plan) {
  const Recipe fp8 = "fp8";
  const Recipe bf16 = "bf16";
  for (const auto& [layer, share, precision] : plan.layers) {
    const Recipe& own = precision == Precision::recipe ? plan.recipe
                        : precision == Precision::fp8  ? fp8
                                                       : bf16;
    add_work(plan, layer, own);
    for (const auto& [footprint, bytes] :
         {std::pair(&plan.weights, &weight_bytes), std::pair(&plan.inputs, &input_bytes)}) {
      footprint->bf16 += bytes(layer, bf16);
      footprint->fp8 += bytes(layer, fp8);
      footprint->planned += bytes(layer, own);
    }
  }
  for (double* work : {&plan.fp4_work, &plan.fp8_work, &plan.bf16_work}) {
    *work /= detail::kProducts.size();
  }
  plan.bf16_work += plan.fixed_work;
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
  PrecisionPlan plan = {.recipe = recipe,
                        .layers = with_shares(model.layers),
                        .fixed_work = model.head_work + model.attention_work};
  rank(plan.layers);
  spend_budget(plan, settings);
  add_costs(plan);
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
