#include "analysis/layers/fp32_norm.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "analysis/layers/output_error.hpp"
#include "cpu/executor.hpp"
#include "cpu/line_reader.hpp"
#include "numeric/philox.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

constexpr Index kChecked = 256;
template <class T>
using Checked = std::array<T, kChecked>;

/// Whether `squares` has a root within 2^-7 of the true norm, however the roundings fell. The
/// sample needs this, since it never draws an output that cancellation or underflow has wiped out.
bool is_roughly_proved(double squares, Index outputs, double operand_squares) {
  // Each term is rounded at most kFp32Run times. One rounding more covers an operand that was
  // itself rounded, and another covers the sums in FP64 and the underflow of outputs of this size.
  // By Cauchy and Schwarz, the terms' magnitudes have at most the product of the operands' norms.
  constexpr double kShareLost = (kFp32Run + 2) * 0x1p-24;
  return std::isfinite(squares) && squares > 0x1p-160 * static_cast<double>(outputs) &&
         kShareLost * kShareLost * operand_squares <= 0x1p-14 * squares;
}

/// Lays the values' weights end to end, and finds the one in which `position` falls, which is never
/// one of 0. `position` then counts from its start.
template <class Weight>
Index place_of(double& position, std::span<const double> values, const Weight& weight_of) {
  Index place = 0;
  for (Index i = 0; i < std::ssize(values); ++i) {
    const double weight = weight_of(values[i]);
    if (weight == 0) continue;
    place = i;
    if (position < weight) break;
    position -= weight;
  }
  return place;
}

Index output_at(double position, std::span<const double> outputs, std::span<const double> by_run) {
  const Index first = kSummedRun * place_of(position, by_run, std::identity());
  const auto run = outputs.subspan(first, std::min(kSummedRun, std::ssize(outputs) - first));
  return first + place_of(position, run, [](double output) { return output * output; });
}

/// `count` values of each of these rows of the operand, from the column `first` on.
void gather(ReferenceOperand operand, const Checked<Index>& rows, Index first, Index count,
            float* out) {
  const TensorView& tensor = operand.tensor;
  if (!operand.transposed) {
    for (Index i = 0; i < kChecked; ++i)
      read_in_order(tensor, rows[i] * tensor.cols() + first, count, out + i * count);
    return;
  }
  const DType dtype = tensor.dtype();
  const Index bytes = dtype_bytes(dtype);
  const Index step = col_stride(tensor) * bytes;
  for (Index k = 0; k < count; ++k) {
    const std::byte* line = tensor.memory().data() + row_offset(tensor, first + k) * bytes;
    for (Index i = 0; i < kChecked; ++i)
      out[i * count + k] = read_value(line + rows[i] * step, dtype);
  }
}

/// The outputs at these places. All advance together, so that a transposed operand is read in
/// order.
Checked<double> outputs_in_fp64(ReferenceOperand a, ReferenceOperand b, const Checked<Index>& rows,
                                const Checked<Index>& cols, const Executor& executor) {
  constexpr Index kTerms = 48;
  const Index depth = a.transposed ? a.tensor.rows() : a.tensor.cols();
  std::vector<Checked<double>> pieces(ceil_div(depth, kTerms));
  executor.run(std::ssize(pieces), kChecked * kTerms, [&](Items& items) {
    Buffer<float> left(kChecked * kTerms);
    Buffer<float> right(kChecked * kTerms);
    for (Index item = items.take(); item >= 0; item = items.take()) {
      const Index count = std::min(kTerms, depth - item * kTerms);
      gather(a, rows, item * kTerms, count, left.data());
      gather(b, cols, item * kTerms, count, right.data());
      for (Index i = 0; i < kChecked; ++i) {
        double sum = 0;
        for (Index at = i * count; at < (i + 1) * count; ++at) sum += double{left[at]} * right[at];
        pieces[item][i] = sum;
      }
    }
  });
  Checked<double> sums{};
  for (const Checked<double>& piece : pieces)
    std::ranges::transform(sums, piece, sums.begin(), std::plus());
  return sums;
}

/// The mean's distance from 0, and three of its standard errors.
double mean_at_most(std::span<const double> sample) {
  const auto count = static_cast<double>(sample.size());
  const double mean = std::accumulate(sample.begin(), sample.end(), 0.0) / count;
  double spread = 0;
  for (const double value : sample) spread += (value - mean) * (value - mean);
  return std::abs(mean) + 3 * std::sqrt(spread / (count - 1) / count);
}

}  // namespace

bool Fp32Norm::is_close_enough(double whole) const {
  // Roundings that are independent leave a doubt of half of this.
  return doubt <= 3e-7 * std::min(squares, whole);
}

Fp32Norm fp32_norm(ReferenceOperand a, ReferenceOperand b, std::span<double> outputs,
                   const Options& options) {
  reference_product_into(a, b, {.values = outputs, .in_fp32_runs = true}, options);
  const std::vector<double> by_run = squares_by_run(outputs, options);
  const double squares = std::accumulate(by_run.begin(), by_run.end(), 0.0);
  if (!is_roughly_proved(squares, std::ssize(outputs),
                         squared_norm(a.tensor, options) * squared_norm(b.tensor, options))) {
    return {squares, std::numeric_limits<double>::infinity()};
  }

  // Outputs are drawn in proportion to their squares, one from each equal part of the total. The
  // mean of their squares' relative misses then estimates the total's, wherever its weight lies.
  const Index width = reference_extent(a, b).cols;
  const Options quiet = without_progress(options);
  const Executor executor(quiet);
  Checked<Index> rows{};
  Checked<Index> cols{};
  executor.for_each(kChecked, kSummedRun + std::ssize(by_run), [&](Index i) {
    const auto [words] = numeric::philox(0, i, 0);
    const double share = (static_cast<double>(i) + words[0] * 0x1p-32) / kChecked;
    const Index at = output_at(share * squares, outputs, by_run);
    rows[i] = at / width;
    cols[i] = at % width;
  });
  const Checked<double> exact = outputs_in_fp64(a, b, rows, cols, executor);
  Checked<double> misses{};
  for (Index i = 0; i < kChecked; ++i) {
    const double ratio = exact[i] / outputs[rows[i] * width + cols[i]];
    misses[i] = 1 - ratio * ratio;
  }
  return {squares, squares * mean_at_most(misses)};
}

}  // namespace fp4lab::detail
