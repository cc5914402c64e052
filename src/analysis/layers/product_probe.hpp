// One product of one layer, measured under one recipe after another.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "analysis/layers/fp32_norm.hpp"
#include "analysis/layers/parts.hpp"
#include "analysis/layers/product_sum.hpp"
#include "recipe/products.hpp"

namespace fp4lab::detail {

/// Sums over a product's outputs. They add up over different outputs of the same product.
struct ProbeResult {
  std::vector<ErrorStats> by_draw{};
  /// The squared errors of the first draw with one source alone; see ErrorSources.
  double left_alone = 0;
  double right_alone = 0;
  double accumulation_alone = 0;
  double squared_error_sums = 0;  // of each output's error, summed over the draws
  double weighted_error = 0;      // the sum of (dy * error)^2 in Fprop, as a mean over the draws
  bool random = false;
  Accumulation accumulation = Accumulation::blackwell;
  bool fell_back = false;

  ProbeResult& operator+=(const ProbeResult& other);
  [[nodiscard]] ProductError error(const LayerSettings& settings) const;
};

/// With the rows that the settings sample. Throws InputError unless the shapes are a layer's.
LayerPart checked_and_sampled(LayerPart part, const LayerSettings& settings);

/// It measures the sum of the product over the parts. It holds the reference, and remembers what
/// later recipes may need again.
class ProductProbe {
 public:
  ProductProbe(const LayerProduct& product, LayerParts parts, const LayerSettings& settings,
               const Options& options);

  const ProbeResult& measure(const Recipe& recipe, const Options& options);

  /// The same for a product that the caller makes for each draw, with the recipe's schemes.
  using Emulation = std::function<Product(std::int64_t draw, const Options&)>;
  [[nodiscard]] ProbeResult run_draws(const Recipe& recipe, const Emulation& emulate,
                                      const Options& options);

 private:
  enum Side : std::size_t { left, right };
  struct Quantized {
    std::size_t part;
    QuantizedTensor tensor;
  };
  /// A part that is in memory, and the options of its stretch of the work.
  struct Loaded {
    std::size_t index;
    LayerPart part;
    Options options;
  };

  /// The squared error with one operand quantized, in each way that was needed so far.
  struct ErrorAlone {
    std::optional<Fp32Norm> in_fp32;
    std::optional<double> in_fp64;
  };

  void for_each_part(const Options& options, const std::function<void(const Loaded&)>& work) const;
  [[nodiscard]] Operand operand(Side side) const {
    return side == left ? product_.left : product_.right;
  }
  /// Valid until the next call for that side.
  [[nodiscard]] const QuantizedTensor& quantized(const Loaded& loaded, const Recipe& recipe,
                                                 Side side, std::int64_t draw);
  [[nodiscard]] Product emulated(const Recipe& recipe, std::int64_t draw, const Options& options);

  // The sources of error, all in the first draw.

  /// Into `decoded_[side]`, as the layer holds the operand.
  void decode(const Loaded& loaded, const Recipe& recipe, Side side);
  /// The same as the tensor cores read it: still transposed, transformed and padded.
  [[nodiscard]] TensorView as_multiplied(const Loaded& loaded, const Recipe& recipe, Side side);
  /// The part's two operands, with `decoded_[side]` in place of that one.
  [[nodiscard]] std::array<TensorView, 2> with_decoded(const LayerPart& part, Side side) const;
  [[nodiscard]] double error_alone_in_fp64(const Recipe& recipe, Side side, const Options& options);
  /// Of the first part only.
  [[nodiscard]] Fp32Norm error_alone_in_fp32(const Recipe& recipe, Side side,
                                             const Options& options);
  [[nodiscard]] double error_alone(const Recipe& recipe, Side side, double whole,
                                   const Options& options);
  [[nodiscard]] double accumulation_error(const Recipe& recipe, const Product& result,
                                          const Options& options);

  LayerProduct product_;
  LayerParts parts_;
  LayerSettings settings_;
  Buffer<double> reference_;
  std::map<std::pair<std::string, std::string>, ProbeResult> by_schemes_;
  std::map<std::pair<Side, std::string>, ErrorAlone> errors_alone_;
  std::array<std::optional<Quantized>, 2> latest_;
  // Working memory, kept because fresh pages are dear.
  Buffer<double> sums_;
  std::array<Buffer<float>, 2> decoded_;
};

}  // namespace fp4lab::detail
