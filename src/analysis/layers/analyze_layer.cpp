#include <algorithm>
#include <cmath>

#include "analysis/layers/output_error.hpp"
#include "analysis/layers/parts.hpp"
#include "analysis/layers/product_probe.hpp"
#include "cpu/executor.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/layer.hpp"
#include "fp4lab/quantize.hpp"
#include "numeric/float_mode.hpp"
#include "numeric/philox.hpp"
#include "tensor/access.hpp"

namespace fp4lab {
namespace {

using detail::Index;
using detail::LayerPart;
using detail::LayerParts;
using detail::ProbeResult;

double norm_ratio(double squares, double other_squares) {
  return squares == 0 && other_squares == 0 ? kUndefined : std::sqrt(squares / other_squares);
}

double weight_mismatch(const TensorView& w, const Recipe& recipe, const Draw& draw,
                       const Options& options) {
  const auto seen_as = [&](Operand operand) {
    return dequantize(quantize(w, operand_scheme(recipe, operand, draw), options), options);
  };
  Buffer<float> in_fprop = seen_as(Operand::fprop_w);
  const detail::Differences sums =
      detail::subtract_values(in_fprop, seen_as(Operand::dgrad_w), w, options);
  return norm_ratio(sums.squares, sums.original_squares);
}

/// One product at a time, so that memory holds one reference.
void add_probes(std::vector<ProbeResult>& sums, const detail::LayerProduct& product,
                const LayerParts& parts, std::span<const Recipe> recipes,
                const LayerSettings& settings, const Options& options) {
  constexpr double kReferenceCost = 0.25;  // in recipes, for the progress bar
  const double step = 1 / (static_cast<double>(recipes.size()) + kReferenceCost);
  double done = kReferenceCost * step;
  detail::ProductProbe probe(product, parts, settings, detail::stretch_of(options, 0, done));
  sums.resize(recipes.size());
  for (std::size_t i = 0; i < recipes.size(); ++i, done += step) {
    sums[i] += probe.measure(recipes[i], detail::stretch_of(options, done, done + step));
  }
}

LayerParts only(const LayerPart& part) {
  return {1, [part](std::size_t /*index*/) { return part; }};
}

std::vector<LayerError> analyze_rows(const LayerParts& parts, std::span<const Recipe> recipes,
                                     const LayerSettings& settings, const Options& options) {
  const LayerPart first = parts.load(0);
  const bool has_dy = first.tensors.dy.has_value();
  const auto products = std::span(detail::kProducts).first(has_dy ? 3 : 1);
  for (const Recipe& recipe : recipes) {
    for (const auto& product : products) {
      detail::check_accumulation(recipe, product, settings.pass.gemm);
    }
  }
  std::vector<ProbeResult> y;
  std::vector<ProbeResult> dx;
  std::vector<ProbeResult> dw;
  std::int64_t rows = 0;
  double done = 0;
  const auto next_stretch = [&](std::size_t terms) {
    const double from = done;
    done += static_cast<double>(terms) / static_cast<double>(parts.count * products.size());
    return detail::stretch_of(options, from, std::min(done, 1.0));
  };
  for (std::size_t i = 0; i < parts.count; ++i) {
    const LayerPart part = i == 0 ? first : parts.load(i);
    rows += part.tensors.x.rows();
    add_probes(y, detail::kFprop, only(part), recipes, settings, next_stretch(1));
    if (has_dy) add_probes(dx, detail::kDgrad, only(part), recipes, settings, next_stretch(1));
  }
  if (has_dy) add_probes(dw, detail::kWgrad, parts, recipes, settings, next_stretch(parts.count));

  const Draw draw = {settings.pass.draw.seed, settings.pass.draw.layer, first.step};
  std::vector<LayerError> errors;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    LayerError& error = errors.emplace_back(LayerError{
        .rows = rows,
        .y = y[i].error(settings),
        .weight_mismatch =
            weight_mismatch(first.tensors.w, recipes[i], draw, detail::without_progress(options)),
        .loss_variance = y[i].weighted_error});
    if (!has_dy) continue;
    error.dx = dx[i].error(settings);
    error.dw = dw[i].error(settings);
    error.gradient_to_noise = norm_ratio(error.dw->stats.signal, error.dw->stats.squared_error);
  }
  return errors;
}

}  // namespace

std::vector<LayerError> detail::analyze_parts(const LayerParts& parts,
                                              std::span<const Recipe> recipes,
                                              const LayerSettings& settings,
                                              const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  if (settings.draws < 1) throw InputError("there must be at least one draw");
  if (settings.rows < 0) throw InputError("the number of rows to sample must not be negative");
  const auto load = [&](std::size_t i) { return checked_and_sampled(parts.load(i), settings); };
  return analyze_rows(parts.count == 1 ? only(load(0)) : LayerParts{parts.count, load}, recipes,
                      settings, options);
}

std::vector<LayerError> detail::analyze_outputs(const LayerPart& layer,
                                                std::span<const Recipe> recipes,
                                                const LayerSettings& settings,
                                                const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  const LayerPart part = checked_and_sampled(layer, settings);
  std::vector<ProbeResult> probes;
  add_probes(probes, kFprop, only(part), recipes, settings, options);
  std::vector<LayerError> errors;
  errors.reserve(probes.size());
  for (const ProbeResult& y : probes) {
    errors.push_back(
        {.rows = part.tensors.x.rows(), .y = y.error(settings), .loss_variance = y.weighted_error});
  }
  return errors;
}

std::vector<LayerError> analyze_layer(const LayerTensors& layer, std::span<const Recipe> recipes,
                                      const LayerSettings& settings, const Options& options) {
  return detail::analyze_parts(only({layer, settings.pass.draw.step}), recipes, settings, options);
}

namespace detail {

LayerPart checked_and_sampled(LayerPart part, const LayerSettings& settings) {
  const auto& [x, w, dy] = part.tensors;
  check_layer_shapes(x.shape(), w.shape(), dy ? &dy->shape() : nullptr);
  const std::vector<Index> runs = sample_runs(x.rows(), settings.rows, settings.pass.draw);
  if (runs.empty()) return part;
  struct Sample {
    RowSample x;
    std::optional<RowSample> dy;
    std::shared_ptr<const void> owner_of_w;
  };
  const auto sample = std::make_shared<Sample>(Sample{{x, runs}, std::nullopt, part.owner});
  if (dy) sample->dy.emplace(*dy, runs);
  return {{sample->x.view(), w, dy ? std::optional(sample->dy->view()) : std::nullopt},
          part.step,
          sample};
}

std::vector<Index> sample_runs(Index rows, Index wanted, const Draw& draw) {
  if (wanted >= rows || round_up(wanted, kRowRun) >= rows) return {};
  const Index whole_runs = rows / kRowRun;
  const Index needed = ceil_div(wanted, kRowRun);
  // Selection sampling. It leaves out `draw.layer`, so that all layers see the same tokens.
  constexpr std::uint64_t kStreamOfNoOperand = 7;
  std::vector<Index> runs;
  for (Index run = 0; std::ssize(runs) < needed; ++run) {
    const auto [words] = numeric::philox(draw.seed, run, kStreamOfNoOperand);
    const std::uint64_t random = std::uint64_t{words[1]} << 32 | words[0];
    if (random % (whole_runs - run) < needed - runs.size()) runs.push_back(run);
  }
  return runs;
}

RowSample::RowSample(const TensorView& tensor, const std::vector<Index>& runs)
    : dtype_(tensor.dtype()), shape_{std::ssize(runs) * kRowRun, tensor.cols()} {
  const Index row_bytes = shape_[1] * dtype_bytes(dtype_);
  bytes_.resize(shape_[0] * row_bytes);
  if (bytes_.empty()) return;
  for (Index row = 0; row < shape_[0]; ++row) {
    copy_row(tensor, runs[row / kRowRun] * kRowRun + row % kRowRun, &bytes_[row * row_bytes]);
  }
}

}  // namespace detail
}  // namespace fp4lab
