// One product of one layer, measured under one recipe after another.
#pragma once

#include <map>
#include <string>

#include "fp4lab/layer.hpp"
#include "recipe/products.hpp"

namespace fp4lab::detail {

struct ProbeResult {
  ProductError error{};
  double weighted_error = kUndefined;  // the sum of (weight * error)^2, as a mean over the draws
};

/// It holds the reference product, and remembers what later recipes may need again.
class ProductProbe {
 public:
  struct Tensors {
    TensorView left;
    TensorView right;
    std::optional<TensorView> weights{};  // one for each output
  };

  ProductProbe(const LayerProduct& product, Tensors tensors, const LayerSettings& settings,
               const Options& options);

  const ProbeResult& measure(const Recipe& recipe, const Options& options);

 private:
  [[nodiscard]] Buffer<double> multiplied(const TensorView& left, const TensorView& right,
                                          const Options& options) const;
  [[nodiscard]] ProbeResult run_draws(const Recipe& recipe, const Options& options);
  [[nodiscard]] double error_alone(Operand operand, const QuantizedTensor& quantized,
                                   const Options& options);
  [[nodiscard]] ErrorSources sources(const QuantizedTensor& left, const QuantizedTensor& right,
                                     const Product& result, const ErrorStats& stats,
                                     const Options& options);

  LayerProduct product_;
  Tensors tensors_;
  LayerSettings settings_;
  Buffer<double> reference_;
  std::map<std::pair<std::string, std::string>, ProbeResult> by_schemes_;
  std::map<std::pair<Operand, std::string>, double> errors_alone_;
};

}  // namespace fp4lab::detail
