#include "faulty/multiplier.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>

#include "faulty/inputs.hpp"
#include "numeric/rounding.hpp"

namespace fp4lab::test {
namespace {

using namespace numeric;

struct Operand {
  std::vector<float> values;  // elements times block scales
  float tensor_scale = 1;
};

float block_scale(const Target& target, const QuantizedTensor& tensor, std::int64_t index) {
  if (target.scaling == Scaling::fp32) {
    float scale = 0;
    std::memcpy(&scale, &tensor.scales.at(4 * index), 4);
    return scale;
  }
  const std::uint8_t byte = index < std::ssize(tensor.scales) ? tensor.scales[index] : 0;
  return decode(target.scaling == Scaling::two_level ? kE4M3 : kE8M0, byte);
}

Operand load(const Target& target, const QuantizedTensor& tensor, Flaw flaw) {
  const std::int64_t rows = tensor.shape[0];
  const std::int64_t cols = tensor.shape[1];
  const std::int64_t blocks = (cols + target.block_cols - 1) / target.block_cols;
  const bool one_scale = target.block_cols == kWhole;
  Operand operand;
  if (one_scale) operand.tensor_scale = block_scale(target, tensor, 0);
  if (!tensor.tensor_scale.empty()) operand.tensor_scale = tensor.tensor_scale[0];
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t col = 0; col < cols; ++col) {
      const std::int64_t block = col / target.block_cols;
      std::int64_t index = row * blocks + block;
      if (flaw == Flaw::linear_read_as_swizzled) index = swizzled_index(row, block, blocks, 128);
      if (flaw == Flaw::scales_read_transposed) index = block * rows + row;
      float scale = one_scale ? 1 : block_scale(target, tensor, index);
      if (flaw == Flaw::scale_to_fp16) scale = round_to(kFP16, scale * operand.tensor_scale);
      const bool high = (col % 2 == 1) != (flaw == Flaw::nibbles_swapped);
      const std::uint32_t code =
          target.element == kE2M1 ? tensor.codes[row * ((cols + 1) / 2) + col / 2] >> (high ? 4 : 0)
                                  : tensor.codes[row * cols + col];
      operand.values.push_back(decode(target.element, code) * scale);
    }
  }
  if (flaw == Flaw::scale_to_fp16) operand.tensor_scale = 1;
  return operand;
}

float sum_of(std::span<const float> terms) {
  return std::accumulate(terms.begin(), terms.end(), 0.F);
}

float pairwise_sum(std::span<const float> terms) {
  if (terms.size() <= 2) return sum_of(terms);
  return pairwise_sum(terms.first(terms.size() / 2)) +
         pairwise_sum(terms.subspan(terms.size() / 2));
}

float ordered_sum(std::vector<float>& terms, Order order) {
  if (order == Order::pairwise) return pairwise_sum(terms);
  if (order == Order::by_size)
    std::ranges::sort(terms, {}, [](float term) { return -std::abs(term); });
  if (order == Order::by_value) std::ranges::sort(terms);
  if (order != Order::lanes && order != Order::split_k) return sum_of(terms);
  std::vector<float> parts(order == Order::lanes ? 32 : 3);
  for (std::size_t k = 0; k < terms.size(); ++k) {
    parts[order == Order::lanes ? k % 32 : k * 3 / terms.size()] += terms[k];
  }
  return pairwise_sum(parts);
}

/// The total keeps only so many bits after each step of 16 products. A short K takes smaller steps,
/// since four roundings of FP4 sums are mostly the same as one at the end.
float narrow_sum(std::span<const float> terms, int bits, bool cut) {
  const std::uint32_t unit = 1U << (24 - bits);
  const std::size_t step = terms.size() < 256 ? 2 : 16;
  float total = 0;
  for (std::size_t k = 0; k < terms.size(); k += step) {
    const std::uint32_t wide = to_bits(total + sum_of(terms.subspan(k, step)));
    total = from_bits((wide + (cut ? 0 : unit / 2 - 1 + wide / unit % 2)) & ~(unit - 1));
  }
  return total;
}

float accumulate(std::vector<float>& terms, const GemmKernel& kernel) {
  switch (kernel.flaw) {
    case Flaw::accumulator_8_bits:
      return narrow_sum(terms, 8, false);
    case Flaw::accumulator_11_bits:
      return narrow_sum(terms, 11, false);
    case Flaw::accumulator_14_bits_cut:
      return narrow_sum(terms, 14, true);
    case Flaw::sum_to_fp16: {
      const float sum = sum_of(terms);
      return std::abs(sum) < 65520 ? round_to(kFP16, sum)
                                   : sum * std::numeric_limits<float>::infinity();
    }
    case Flaw::nothing_written:
      return 0;
    default:
      return ordered_sum(terms, kernel.order);
  }
}

}  // namespace

Matrix run_multiplier(const Target& target, const QuantizedTensor& a, const QuantizedTensor& b,
                      const GemmKernel& kernel) {
  const Operand left = load(target, a, kernel.flaw);
  const Operand right = load(target, b, Flaw::none);
  float alpha = left.tensor_scale * right.tensor_scale;
  if (kernel.flaw == Flaw::alpha_wrong) alpha *= 1.1F;
  if (kernel.flaw == Flaw::alpha_of_a_only) alpha = left.tensor_scale;
  if (kernel.flaw == Flaw::alpha_missing) alpha = 1;
  if (kernel.flaw == Flaw::alpha_reciprocal) alpha = 1 / alpha;

  const std::int64_t depth = a.shape[1];
  std::vector<float> terms(depth - (kernel.flaw == Flaw::tail_dropped ? 32 : 0));
  Matrix d{a.shape[0], b.shape[0]};
  for (std::int64_t m = 0; m < d.rows; ++m) {
    for (std::int64_t n = 0; n < d.cols; ++n) {
      for (std::int64_t k = 0; k < std::ssize(terms); ++k) {
        terms[k] = left.values[m * depth + k] * right.values[n * depth + k];
      }
      d.values.push_back(alpha * accumulate(terms, kernel));
    }
  }
  return rounded(d, kernel.output);
}

}  // namespace fp4lab::test
