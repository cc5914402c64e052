#include "analysis/layers/strips.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/layers/output_error.hpp"
#include "cpu/gemm/reference_product.hpp"
#include "cpu/quantize/prepass.hpp"
#include "fp4lab/quantize.hpp"
#include "recipe/products.hpp"
#include "scheme/draft.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

/// Which of x, w and dy each operand is.
constexpr std::array<std::size_t, 6> kTensorOfOperand = {0, 1, 2, 1, 2, 0};

/// With the whole tensor's maximum, which decides what a strip loses to underflow.
Scheme scheme_for_strip(const Scheme& scheme, const TensorView& strip, float whole) {
  const Plan plan = make_plan(scheme, strip.shape(), strip.dtype());
  if (!needs_tensor_amax(plan) || !std::isfinite(whole) || whole == 0) return scheme;
  if (const int size = scheme.spec().rht; size > 0) {
    // Transforming the whole tensor would cost too much, so this is a lower bound.
    whole = std::max(whole / std::sqrt(static_cast<float>(size)),
                     find_tensor_amax(strip, plan, Executor({.threads = 1})));
  }
  return Scheme(draft_of(scheme).set(&SchemeSpec::amax, whole));
}

/// The error of dy times y, value by value.
ErrorStats weighted_error(const Product& y, std::span<const double> exact, const TensorView& dy,
                          const Options& options) {
  std::vector<float> weights(exact.size());
  for (Index row = 0; row < y.rows; ++row) read_row(dy, row, 0, y.cols, &weights[row * y.cols]);
  std::vector<double> values(exact.size());
  std::vector<double> reference(exact.size());
  for (std::size_t at = 0; at < exact.size(); ++at) {
    values[at] = double{weights[at]} * y.values[at];
    reference[at] = weights[at] * exact[at];
  }
  return output_error(values, reference, options);
}

}  // namespace

StripErrors measure_strips(const Strips& strips, const Recipe& recipe, const Draw& draw) {
  const Options options = {.threads = 1};
  StripErrors errors;
  const auto quantized = [&](Operand operand) {
    const auto index = static_cast<std::size_t>(operand);
    const TensorView& strip = strips.operands.at(index);
    const Scheme scheme = scheme_for_strip(operand_scheme(recipe, operand, draw), strip,
                                           strips.maxima.at(kTensorOfOperand.at(index)));
    if (index < errors.operands.size()) errors.operands.at(index) = analyze(strip, scheme, options);
    return quantize(strip, scheme, options);
  };
  const auto unquantized = [&](Operand operand) {
    return ReferenceOperand{strips.operands.at(static_cast<std::size_t>(operand)),
                            is_transposed(operand)};
  };
  for (std::size_t index = 0; index < kProducts.size(); ++index) {
    const LayerProduct& product = kProducts.at(index);
    const Product tile = gemm(quantized(product.left), quantized(product.right), {}, {}, options);
    const Buffer<double> exact =
        reference_product(unquantized(product.left), unquantized(product.right), options);
    errors.products.at(index) = output_error(tile.values, exact, options);
    if (product.left == Operand::fprop_x)
      errors.loss = weighted_error(tile, exact, strips.dy_tile, options);
  }
  return errors;
}

}  // namespace fp4lab::detail
