#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "fp4lab/analyze.hpp"
#include "fp4lab/recipe.hpp"

namespace fp4lab {

/// What was recorded of a linear layer. Leading dimensions of x and dy fold into M.
struct LayerTensors {
  TensorView x;                    ///< [M, K]
  TensorView w;                    ///< [N, K]
  std::optional<TensorView> dy{};  ///< [M, N], if there was a backward pass.
};

/// Shares of a product's squared error in the first draw, which add up to 1. They are undefined
/// if there is no error, or if an output is not finite.
struct ErrorSources {
  /// What is left if only that operand is quantized. Left is x in Fprop, and otherwise dy.
  double left = kUndefined;
  double right = kUndefined;
  /// The difference from the double-precision product of the two quantized operands.
  double accumulation = kUndefined;
  /// The rest: the product of the two errors, and their correlation. It may be negative.
  double interaction = kUndefined;
};

/// One product against the double-precision product of the unquantized operands.
struct ProductError {
  /// Over the outputs of all draws. An output is `non_finite`, and in no other figure, if it or
  /// its reference is NaN or infinite. The counts of elements and bits stay 0.
  ErrorStats stats{};
  std::vector<double> sqnr_db_by_draw{};
  bool random = false;  ///< Whether an operand is rounded stochastically, so that draws differ.
  /// The share of the squared error that every draw has in common on these tensors:
  /// 1 without stochastic rounding, and with it an estimate that needs two draws.
  double systematic_share = kUndefined;
  ErrorSources sources{};
  Accumulation accumulation = Accumulation::blackwell;  ///< The model that was used.
  bool fell_back = false;  ///< No model was named, and `blackwell` cannot multiply the schemes.
};

struct LayerError {
  std::int64_t rows = 0;  ///< The rows of x that the figures rest on.
  ProductError y{};
  std::optional<ProductError> dx{};
  std::optional<ProductError> dw{};

  /// The norm of the difference between the weights of Fprop and of Dgrad, over that of w.
  double weight_mismatch = kUndefined;
  /// The norm of dw over that of its error. It depends on the batch, so quote it with `rows`.
  double gradient_to_noise = kUndefined;
  /// The sum of (dy * the error of y)^2 over the outputs: the variance that Fprop adds to the
  /// loss, to first order, if the errors are independent.
  double loss_variance = kUndefined;
};

struct LayerSettings {
  PassSettings pass{};
  /// Draw i has the seed `pass.draw.seed + i`, under every recipe.
  std::int64_t draws = 1;
  /// Samples this many rows, rounded up to whole runs of 16, once for all draws. 0 takes all.
  std::int64_t rows = 0;
  /// Whether to find `ProductError::sources`, which takes three more products.
  bool sources = true;
};

/// One result per recipe. The recipes share the reference products and whatever else they have
/// in common. Throws InputError as `backward` does.
[[nodiscard]] std::vector<LayerError> analyze_layer(const LayerTensors& layer,
                                                    std::span<const Recipe> recipes,
                                                    const LayerSettings& settings = {},
                                                    const Options& options = {});

}  // namespace fp4lab
