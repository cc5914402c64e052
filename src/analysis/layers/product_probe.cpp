#include "analysis/layers/product_probe.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/layers/output_error.hpp"
#include "fp4lab/quantize.hpp"
#include "recipe/scheme_draft.hpp"
#include "scheme/spec.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

bool is_random(const Scheme& scheme) {
  return numeric::is_stochastic(scheme.spec().rounding);
}

/// The matrix that the tensor cores read: still transposed, transformed and padded.
struct AsMultiplied {
  Shape shape;
  Buffer<float> values;

  AsMultiplied(QuantizedTensor tensor, const Options& options) {
    const Storage storage = storage_of(tensor.scheme, tensor.shape);
    SchemeDraft draft = draft_of(tensor.scheme.name());
    draft.set("rht", "off");
    draft.set("axis", "row");
    tensor.scheme = draft.parsed();
    tensor.shape = shape = {storage.rows, storage.cols};
    values = dequantize(tensor, options);
  }

  [[nodiscard]] TensorView view() const { return {values, shape}; }
};

double weighted_squares(const Product& result, std::span<const double> reference,
                        const TensorView& weights) {
  double sum = 0;
  for (Index row = 0; row < result.rows; ++row) {
    for (Index col = 0; col < result.cols; ++col) {
      const Index i = row * result.cols + col;
      const double term = read_value(weights, row, col) * (result.values[i] - reference[i]);
      if (std::isfinite(term)) sum += term * term;
    }
  }
  return sum;
}

/// The mean product of the errors of two different draws, over their mean square.
double systematic_share(std::span<const double> error_sums, const ErrorStats& stats, Index draws) {
  if (draws < 2 || stats.non_finite > 0 || stats.squared_error == 0) return kUndefined;
  double squares = 0;
  for (const double sum : error_sums) squares += sum * sum;
  return std::clamp((squares / stats.squared_error - 1) / static_cast<double>(draws - 1), 0.0, 1.0);
}

}  // namespace

ProductProbe::ProductProbe(const LayerProduct& product, Tensors tensors,
                           const LayerSettings& settings, const Options& options)
    : product_(product),
      tensors_(std::move(tensors)),
      settings_(settings),
      reference_(multiplied(tensors_.left, tensors_.right, options)) {}

Buffer<double> ProductProbe::multiplied(const TensorView& left, const TensorView& right,
                                        const Options& options) const {
  return reference_product({left, is_transposed(product_.left)},
                           {right, is_transposed(product_.right)}, options);
}

const ProbeResult& ProductProbe::measure(const Recipe& recipe, const Options& options) {
  const std::pair key(recipe.scheme(product_.left).name(), recipe.scheme(product_.right).name());
  if (!by_schemes_.contains(key)) by_schemes_.emplace(key, run_draws(recipe, options));
  return by_schemes_.at(key);
}

ProbeResult ProductProbe::run_draws(const Recipe& recipe, const Options& options) {
  const bool random =
      is_random(recipe.scheme(product_.left)) || is_random(recipe.scheme(product_.right));
  const Index distinct = random ? settings_.draws : 1;
  const double sources_cost = settings_.sources ? 4 : 0;  // in draws, for the progress bar
  const double step = 1 / (static_cast<double>(distinct) + sources_cost);
  const Options quiet = {options.threads};

  ProductError error = {.random = random};
  ErrorStats stats;
  double weighted = 0;
  std::vector<double> error_sums(distinct > 1 ? reference_.size() : 0);
  for (Index i = 0; i < settings_.draws; ++i) {
    if (i < distinct) {
      Draw draw = settings_.pass.draw;
      draw.seed += i;
      const auto left = quantize(tensors_.left, operand_scheme(recipe, product_.left, draw), quiet);
      const auto right =
          quantize(tensors_.right, operand_scheme(recipe, product_.right, draw), quiet);
      const double from = i == 0 ? 0 : (static_cast<double>(i) + sources_cost) * step;
      const Product result =
          gemm(left, right, settings_.pass.gemm, {}, stretch_of(options, from, from + step));
      stats = output_error(result.values, reference_);
      if (tensors_.weights) weighted += weighted_squares(result, reference_, *tensors_.weights);
      for (std::size_t j = 0; j < error_sums.size(); ++j) {
        error_sums[j] += result.values[j] - reference_[j];
      }
      if (i == 0) {
        error.sources = sources(left, right, result, stats,
                                stretch_of(options, step, (1 + sources_cost) * step));
        error.accumulation = result.accumulation;
        error.fell_back = !result.note.empty();
      }
    }
    error.stats += stats;
    error.sqnr_db_by_draw.push_back(stats.sqnr_db());
  }
  if (random) {
    error.systematic_share = systematic_share(error_sums, error.stats, distinct);
  } else if (stats.squared_error > 0) {
    error.systematic_share = 1;
  }
  return {error, tensors_.weights ? weighted / static_cast<double>(distinct) : kUndefined};
}

double ProductProbe::error_alone(Operand operand, const QuantizedTensor& quantized,
                                 const Options& options) {
  const std::pair key(operand, quantized.scheme.name());
  if (const auto known = errors_alone_.find(key); known != errors_alone_.end()) {
    return known->second;
  }
  const Buffer<float> values = dequantize(quantized, {options.threads});
  const TensorView view(values, quantized.shape);
  const Buffer<double> result = operand == product_.left ? multiplied(view, tensors_.right, options)
                                                         : multiplied(tensors_.left, view, options);
  return errors_alone_[key] = output_error(result, reference_).squared_error;
}

ErrorSources ProductProbe::sources(const QuantizedTensor& left, const QuantizedTensor& right,
                                   const Product& result, const ErrorStats& stats,
                                   const Options& options) {
  if (!settings_.sources || stats.non_finite > 0 || stats.squared_error == 0) return {};
  const auto third = [&](double index) { return stretch_of(options, index / 3, (index + 1) / 3); };
  ErrorSources shares;
  shares.left = error_alone(product_.left, left, third(0)) / stats.squared_error;
  shares.right = error_alone(product_.right, right, third(1)) / stats.squared_error;
  const AsMultiplied a(left, {options.threads});
  const AsMultiplied b(right, {options.threads});
  const Buffer<double> ideal = reference_product(a.view(), b.view(), third(2));
  shares.accumulation = output_error(result.values, ideal).squared_error / stats.squared_error;
  shares.interaction = 1 - shares.left - shares.right - shares.accumulation;
  return shares;
}

}  // namespace fp4lab::detail
