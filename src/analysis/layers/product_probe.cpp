#include "analysis/layers/product_probe.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/layers/output_error.hpp"
#include "cpu/executor.hpp"
#include "fp4lab/quantize.hpp"
#include "scheme/draft.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

bool is_random(const Scheme& scheme) {
  return draws_random_bits(scheme.spec());
}

const TensorView& tensor_of(const LayerPart& part, Operand operand) {
  if (operand == Operand::fprop_x || operand == Operand::wgrad_x) return part.tensors.x;
  if (operand == Operand::fprop_w || operand == Operand::dgrad_w) return part.tensors.w;
  return part.tensors.dy.value();
}

void add_to(Buffer<float>& sums, const Buffer<float>& terms, const Options& options) {
  constexpr Index kItem = 1 << 14;
  require_same_outputs(terms.size(), sums.size());
  const Index size = std::ssize(sums);
  Executor(options).for_each(ceil_div(size, kItem), kItem, [&](Index item) {
    const Index end = std::min(size, (item + 1) * kItem);
    for (Index i = item * kItem; i < end; ++i) sums[i] += terms[i];
  });
}

bool has_sources(const ErrorStats& first_draw, const LayerSettings& settings) {
  return settings.sources && first_draw.non_finite == 0 && first_draw.squared_error != 0;
}

/// Decodes the same codes and scales without undoing transform or transposition.
Scheme scheme_as_multiplied(const Scheme& scheme) {
  SchemeDraft draft = draft_of(scheme).set(&SchemeSpec::eden, false);
  // Its default follows `eden`, and decoding may read it.
  if (const SchemeSpec& spec = scheme.spec(); spec.eden && spec.global != GlobalScale::none)
    draft.copy(&SchemeSpec::global_max, spec);
  return Scheme(draft.set(&SchemeSpec::rht, 0).unset(&SchemeSpec::transposed));
}

/// The mean product of the errors of two different draws, over their mean square.
double systematic_share(double squares, const ErrorStats& stats, Index draws) {
  if (draws < 2 || stats.non_finite > 0 || stats.squared_error == 0) return kUndefined;
  return std::clamp((squares / stats.squared_error - 1) / static_cast<double>(draws - 1), 0.0, 1.0);
}

}  // namespace

ProbeResult& ProbeResult::operator+=(const ProbeResult& other) {
  if (by_draw.empty()) return *this = other;
  for (std::size_t i = 0; i < by_draw.size(); ++i) by_draw[i] += other.by_draw[i];
  left_alone += other.left_alone;
  right_alone += other.right_alone;
  accumulation_alone += other.accumulation_alone;
  squared_error_sums += other.squared_error_sums;
  weighted_error += other.weighted_error;
  return *this;
}

ProductError ProbeResult::error(const LayerSettings& settings) const {
  ProductError error = {.random = random, .accumulation = accumulation, .fell_back = fell_back};
  for (const ErrorStats& stats : by_draw) {
    error.stats += stats;
    error.sqnr_db_by_draw.push_back(stats.sqnr_db());
  }
  if (random) {
    error.systematic_share = systematic_share(squared_error_sums, error.stats, settings.draws);
  } else if (error.stats.squared_error > 0) {
    error.systematic_share = 1;
  }
  if (has_sources(by_draw.front(), settings)) {
    const double whole = by_draw.front().squared_error;
    ErrorSources& shares = error.sources;
    shares = {left_alone / whole, right_alone / whole, accumulation_alone / whole};
    shares.interaction = 1 - shares.left - shares.right - shares.accumulation;
  }
  return error;
}

ProductProbe::ProductProbe(const LayerProduct& product, LayerParts parts,
                           const LayerSettings& settings, const Options& options)
    : product_(product), parts_(std::move(parts)), settings_(settings) {
  ProductSum sum(reference_);
  for_each_part(options, [&](const Loaded& loaded) {
    sum.add({tensor_of(loaded.part, product_.left), is_transposed(product_.left)},
            {tensor_of(loaded.part, product_.right), is_transposed(product_.right)},
            loaded.options);
  });
}

void ProductProbe::for_each_part(const Options& options,
                                 const std::function<void(const Loaded&)>& work) const {
  const auto share = [&](std::size_t parts) {
    return static_cast<double>(parts) / static_cast<double>(parts_.count);
  };
  for (std::size_t i = 0; i < parts_.count; ++i)
    work({i, parts_.load(i), stretch_of(options, share(i), share(i + 1))});
}

const QuantizedTensor& ProductProbe::quantized(const Loaded& loaded, const Recipe& recipe,
                                               Side side, Index draw) {
  const Draw& first = settings_.pass.draw;
  const Scheme scheme =
      operand_scheme(recipe, operand(side), {first.seed + draw, first.layer, loaded.part.step});
  std::optional<Quantized>& latest = latest_[side];
  if (!latest || latest->part != loaded.index || latest->tensor.scheme != scheme) {
    latest.reset();
    latest = Quantized{loaded.index, quantize(tensor_of(loaded.part, operand(side)), scheme,
                                              without_progress(loaded.options))};
  }
  return latest->tensor;
}

Product ProductProbe::emulated(const Recipe& recipe, Index draw, const Options& options) {
  Product sum;
  for_each_part(options, [&](const Loaded& loaded) {
    Product term =
        gemm(quantized(loaded, recipe, left, draw), quantized(loaded, recipe, right, draw),
             settings_.pass.gemm, {}, loaded.options);
    if (loaded.index > 0) return add_to(sum.values, term.values, without_progress(options));
    sum = std::move(term);
  });
  return sum;
}

const ProbeResult& ProductProbe::measure(const Recipe& recipe, const Options& options) {
  const std::pair key(recipe.scheme(product_.left).name(), recipe.scheme(product_.right).name());
  const auto emulate = [&](Index draw, const Options& own) { return emulated(recipe, draw, own); };
  if (!by_schemes_.contains(key)) by_schemes_.emplace(key, run_draws(recipe, emulate, options));
  return by_schemes_.at(key);
}

ProbeResult ProductProbe::run_draws(const Recipe& recipe, const Emulation& emulate,
                                    const Options& options) {
  ProbeResult sums = {.random = is_random(recipe.scheme(product_.left)) ||
                                is_random(recipe.scheme(product_.right))};
  const Index distinct = sums.random ? settings_.draws : 1;
  const double sources_cost = settings_.sources ? 4 : 0;  // in draws, for the progress bar
  const double step = 1 / (static_cast<double>(distinct) + sources_cost);

  OutputExtras extras;
  if (distinct > 1) extras.error_sums = refit(sums_, reference_.size());
  std::optional<LayerPart> part;
  if (product_.left == kFprop.left) {  // which is never summed over parts
    part = parts_.load(0);
    extras.weights = part->tensors.dy ? &*part->tensors.dy : nullptr;
    if (!extras.weights) sums.weighted_error = kUndefined;
  }

  // The first draw comes last, so that the sources find its operands and its result.
  sums.by_draw.resize(distinct);
  Product result;
  OutputSums errors;
  double done = 0;
  for (Index draw = distinct - 1; draw >= 0; --draw, done += step) {
    result = {};
    result = emulate(draw, stretch_of(options, done, done + step));
    extras.clears_error_sums = draw == distinct - 1;
    errors = output_sums(result.values, reference_, extras, options);
    sums.by_draw[draw] = errors.stats;
    sums.weighted_error += errors.weighted_squares;
  }
  sums.by_draw.resize(settings_.draws, errors.stats);
  for (const double squares : squares_by_run(extras.error_sums, options))
    sums.squared_error_sums += squares;
  sums.weighted_error /= static_cast<double>(distinct);
  sums.accumulation = result.accumulation;
  sums.fell_back = !result.note.empty();
  if (!has_sources(errors.stats, settings_)) return sums;

  const auto third = [&](double index) {
    return stretch_of(options, done + (1 - done) * index / 3, done + (1 - done) * (index + 1) / 3);
  };
  sums.left_alone = error_alone(recipe, left, errors.stats.squared_error, third(0));
  sums.right_alone = error_alone(recipe, right, errors.stats.squared_error, third(1));
  sums.accumulation_alone = accumulation_error(recipe, result, third(2));
  return sums;
}

void ProductProbe::decode(const Loaded& loaded, const Recipe& recipe, Side side) {
  dequantize_into(quantized(loaded, recipe, side, 0),
                  refit(decoded_[side], tensor_of(loaded.part, operand(side)).size()),
                  without_progress(loaded.options));
}

TensorView ProductProbe::as_multiplied(const Loaded& loaded, const Recipe& recipe, Side side) {
  QuantizedView view = quantized(loaded, recipe, side, 0).view();
  const Storage storage = storage_of(view.scheme, view.shape);
  view.scheme = scheme_as_multiplied(view.scheme);
  view.shape = {storage.rows, storage.cols};
  dequantize_into(view, refit(decoded_[side], storage.rows * storage.cols),
                  without_progress(loaded.options));
  return {decoded_[side], view.shape};
}

std::array<TensorView, 2> ProductProbe::with_decoded(const LayerPart& part, Side side) const {
  std::array views = {tensor_of(part, product_.left), tensor_of(part, product_.right)};
  views[side] = TensorView(decoded_[side], views[side].shape());
  return views;
}

double ProductProbe::error_alone_in_fp64(const Recipe& recipe, Side side, const Options& options) {
  ProductSum sum(sums_);
  for_each_part(options, [&](const Loaded& loaded) {
    decode(loaded, recipe, side);
    const auto [a, b] = with_decoded(loaded.part, side);
    sum.add({a, is_transposed(product_.left)}, {b, is_transposed(product_.right)}, loaded.options);
  });
  return output_error(sums_, reference_, options).squared_error;
}

// The operand's own error times the other operand is no difference of two large products, so it
// needs fewer digits.
Fp32Norm ProductProbe::error_alone_in_fp32(const Recipe& recipe, Side side,
                                           const Options& options) {
  const Loaded loaded = {0, parts_.load(0), options};
  decode(loaded, recipe, side);
  const TensorView& original = tensor_of(loaded.part, operand(side));
  if (subtract_values(decoded_[side], {}, original, options).squares == 0) return {};
  const auto [a, b] = with_decoded(loaded.part, side);
  return fp32_norm({a, is_transposed(product_.left)}, {b, is_transposed(product_.right)},
                   refit(sums_, reference_.size()), options);
}

// What other recipes have left in `known` saves work, and never changes the figure.
double ProductProbe::error_alone(const Recipe& recipe, Side side, double whole,
                                 const Options& options) {
  ErrorAlone& known = errors_alone_[{side, recipe.scheme(operand(side)).name()}];
  // The check of FP32 needs the finished outputs and all their terms in memory at once.
  const bool tries_fp32 = parts_.count == 1 && std::ssize(reference_) >= kLeastOutputsForFp32;
  const double split = tries_fp32 ? 0.9 : 0;
  if (tries_fp32) {
    if (!known.in_fp32)
      known.in_fp32 = error_alone_in_fp32(recipe, side, stretch_of(options, 0, split));
    if (known.in_fp32->is_close_enough(whole)) return known.in_fp32->squares;
  }
  if (!known.in_fp64)
    known.in_fp64 = error_alone_in_fp64(recipe, side, stretch_of(options, split, 1));
  return *known.in_fp64;
}

double ProductProbe::accumulation_error(const Recipe& recipe, const Product& result,
                                        const Options& options) {
  ProductSum sum(sums_);
  for_each_part(options, [&](const Loaded& loaded) {
    sum.add({as_multiplied(loaded, recipe, left)}, {as_multiplied(loaded, recipe, right)},
            loaded.options);
  });
  return output_error(result.values, sums_, options).squared_error;
}

}  // namespace fp4lab::detail
