#include <cmath>

#include "analysis/layers/product_probe.hpp"
#include "analysis/layers/row_sample.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/layer.hpp"
#include "fp4lab/quantize.hpp"
#include "numeric/float_mode.hpp"
#include "tensor/access.hpp"

namespace fp4lab {
namespace {

using detail::Index;
using detail::ProbeResult;

double norm_ratio(double squares, double other_squares) {
  return squares == 0 && other_squares == 0 ? kUndefined : std::sqrt(squares / other_squares);
}

double weight_mismatch(const TensorView& w, const Recipe& recipe, const Draw& draw, int threads) {
  const auto seen_as = [&](Operand operand) {
    return dequantize(quantize(w, operand_scheme(recipe, operand, draw), {threads}), {threads});
  };
  const Buffer<float> in_fprop = seen_as(Operand::fprop_w);
  const Buffer<float> in_dgrad = seen_as(Operand::dgrad_w);
  double differences = 0;
  double weights = 0;
  for (Index row = 0, i = 0; row < w.rows(); ++row) {
    for (Index col = 0; col < w.cols(); ++col, ++i) {
      const double weight = detail::read_value(w, row, col);
      const double difference = double{in_fprop[i]} - in_dgrad[i];
      if (!std::isfinite(difference) || !std::isfinite(weight)) continue;
      differences += difference * difference;
      weights += weight * weight;
    }
  }
  return norm_ratio(differences, weights);
}

/// One product at a time, so that memory holds one reference.
std::vector<ProbeResult> probe_all(const detail::LayerProduct& product,
                                   detail::ProductProbe::Tensors tensors,
                                   std::span<const Recipe> recipes, const LayerSettings& settings,
                                   const Options& options) {
  constexpr double kReferenceCost = 0.25;  // in recipes, for the progress bar
  const double step = 1 / (static_cast<double>(recipes.size()) + kReferenceCost);
  double done = kReferenceCost * step;
  detail::ProductProbe probe(product, std::move(tensors), settings,
                             detail::stretch_of(options, 0, done));
  std::vector<ProbeResult> results;
  for (const Recipe& recipe : recipes) {
    results.push_back(probe.measure(recipe, detail::stretch_of(options, done, done + step)));
    done += step;
  }
  return results;
}

std::vector<LayerError> analyze_rows(const LayerTensors& layer, std::span<const Recipe> recipes,
                                     const LayerSettings& settings, const Options& options) {
  const double products = layer.dy ? 3 : 1;
  const auto probe = [&](int index, detail::ProductProbe::Tensors tensors) {
    return probe_all(detail::kProducts.at(index), std::move(tensors), recipes, settings,
                     detail::stretch_of(options, index / products, (index + 1) / products));
  };
  const std::vector<ProbeResult> y = probe(0, {layer.x, layer.w, layer.dy});
  std::vector<LayerError> errors;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    errors.push_back({.rows = layer.x.rows(),
                      .y = y[i].error,
                      .weight_mismatch =
                          weight_mismatch(layer.w, recipes[i], settings.pass.draw, options.threads),
                      .loss_variance = y[i].weighted_error});
  }
  if (!layer.dy) return errors;
  const std::vector<ProbeResult> dx = probe(1, {*layer.dy, layer.w});
  const std::vector<ProbeResult> dw = probe(2, {*layer.dy, layer.x});
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    errors[i].dx = dx[i].error;
    errors[i].dw = dw[i].error;
    const ErrorStats& stats = dw[i].error.stats;
    errors[i].gradient_to_noise = norm_ratio(stats.signal, stats.squared_error);
  }
  return errors;
}

}  // namespace

std::vector<LayerError> analyze_layer(const LayerTensors& layer, std::span<const Recipe> recipes,
                                      const LayerSettings& settings, const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  if (settings.draws < 1) throw InputError("there must be at least one draw");
  if (settings.rows < 0) throw InputError("the number of rows to sample must not be negative");
  detail::check_layer_shapes(layer.x.shape(), layer.w.shape(),
                             layer.dy ? &layer.dy->shape() : nullptr);
  for (const Recipe& recipe : recipes) {
    for (const auto& product : std::span(detail::kProducts).first(layer.dy ? 3 : 1)) {
      detail::check_accumulation(recipe, product, settings.pass.gemm);
    }
  }
  const std::vector<Index> runs =
      detail::sample_runs(layer.x.rows(), settings.rows, settings.pass.draw);
  if (runs.empty()) return analyze_rows(layer, recipes, settings, options);

  const detail::RowSample x(layer.x, runs);
  if (!layer.dy) return analyze_rows({x.view(), layer.w}, recipes, settings, options);
  const detail::RowSample dy(*layer.dy, runs);
  return analyze_rows({x.view(), layer.w, dy.view()}, recipes, settings, options);
}

}  // namespace fp4lab
