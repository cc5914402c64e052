#include "analysis/layers/output_error.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "analysis/layers/simd/kernels.hpp"
#include "cpu/executor.hpp"
#include "cpu/line_reader.hpp"
#include "numeric/float_mode.hpp"

namespace fp4lab::detail {
namespace {

constexpr std::array<double, kSummedRun> kNoReference{};
using RunOfFloats = std::array<float, kSummedRun>;

/// Adds up `of_run(first, count)` over the runs of `size` values, in an order that `size` fixes.
template <class Sums, class OfRun>
Sums sum_of_runs(Index size, const Options& options, const OfRun& of_run) {
  constexpr Index kItem = 8 * kSummedRun;
  std::vector<Sums> items(ceil_div(size, kItem));
  const Options quiet = without_progress(options);
  Executor(quiet).for_each(std::ssize(items), kItem, [&](Index item) {
    Sums sums;
    const Index end = std::min(size, (item + 1) * kItem);
    for (Index first = item * kItem; first < end; first += kSummedRun)
      sums += of_run(first, std::min(kSummedRun, end - first));
    items[item] = sums;
  });
  const numeric::DefaultFloatMode float_mode;
  Sums total;
  for (const Sums& sums : items) total += sums;
  return total;
}

}  // namespace

OutputSums& OutputSums::operator+=(const OutputSums& other) {
  stats += other.stats;
  weighted_squares += other.weighted_squares;
  return *this;
}

Differences& Differences::operator+=(const Differences& other) {
  squares += other.squares;
  original_squares += other.original_squares;
  return *this;
}

OutputSums output_sums(std::span<const float> values, std::span<const double> reference,
                       const OutputExtras& extras, const Options& options) {
  return sum_of_runs<OutputSums>(std::ssize(values), options, [&](Index first, Index count) {
    simd::OutputRun run = {
        .floats = &values[first], .reference = &reference[first], .count = count};
    RunOfFloats weights;
    if (extras.weights) {
      read_in_order(*extras.weights, first, count, weights.data());
      run.weights = weights.data();
    }
    if (!extras.error_sums.empty()) {
      run.error_sums = &extras.error_sums[first];
      if (extras.clears_error_sums) std::fill_n(run.error_sums, count, 0.0);
    }
    return simd::sum_output_run(run);
  });
}

std::vector<double> squares_by_run(std::span<const double> values, const Options& options) {
  std::vector<double> squares(ceil_div(std::ssize(values), kSummedRun));
  const Options quiet = without_progress(options);
  Executor(quiet).for_each(std::ssize(squares), kSummedRun, [&](Index item) {
    const Index first = item * kSummedRun;
    const simd::OutputRun run = {.doubles = &values[first],
                                 .reference = kNoReference.data(),
                                 .count = std::min(kSummedRun, std::ssize(values) - first)};
    const ErrorStats stats = simd::sum_output_run(run).stats;
    squares[item] =
        stats.non_finite > 0 ? std::numeric_limits<double>::infinity() : stats.squared_error;
  });
  return squares;
}

ErrorStats output_error(std::span<const float> values, std::span<const double> reference,
                        const Options& options) {
  return output_sums(values, reference, {}, options).stats;
}

ErrorStats output_error(std::span<const double> values, std::span<const double> reference,
                        const Options& options) {
  return sum_of_runs<ErrorStats>(std::ssize(values), options, [&](Index first, Index count) {
    const simd::OutputRun run = {
        .doubles = &values[first], .reference = &reference[first], .count = count};
    return simd::sum_output_run(run).stats;
  });
}

ErrorStats gemm_error(const Product& product, ReferenceOperand a, ReferenceOperand b,
                      const Epilogue& epilogue, const Options& options) {
  const Buffer<double> reference = reference_product(a, b, options);
  return sum_of_runs<ErrorStats>(std::ssize(reference), options, [&](Index first, Index count) {
    std::array<double, kSummedRun> values;
    std::copy_n(&product.values[first], count, values.begin());
    for (const std::optional<TensorView>* addend : {&epilogue.c, &epilogue.bias}) {
      if (!*addend) continue;
      RunOfFloats addends;
      read_in_order(**addend, first, count, addends.data());
      for (Index i = 0; i < count; ++i) values[i] -= addends[i];
    }
    const simd::OutputRun run = {
        .doubles = values.data(), .reference = &reference[first], .count = count};
    return simd::sum_output_run(run).stats;
  });
}

Differences subtract_values(std::span<float> values, std::span<const float> subtrahends,
                            const TensorView& original, const Options& options) {
  return sum_of_runs<Differences>(std::ssize(values), options, [&](Index first, Index count) {
    RunOfFloats originals;
    read_in_order(original, first, count, originals.data());
    return simd::subtract_run(&values[first],
                              subtrahends.empty() ? originals.data() : &subtrahends[first],
                              originals.data(), count);
  });
}

double squared_norm(const TensorView& tensor, const Options& options) {
  const auto of_run = [&](Index first, Index count) {
    RunOfFloats values;
    read_in_order(tensor, first, count, values.data());
    const simd::OutputRun run = {
        .floats = values.data(), .reference = kNoReference.data(), .count = count};
    return simd::sum_output_run(run).stats;
  };
  return sum_of_runs<ErrorStats>(tensor.size(), options, of_run).squared_error;
}

}  // namespace fp4lab::detail
