// Small matrices and their products, in plain loops that share nothing with the library.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "fp4lab/layer.hpp"
#include "fp4lab/quantize.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {

struct Matrix {
  std::int64_t rows;
  std::int64_t cols;
  std::vector<float> values;

  [[nodiscard]] TensorView view() const { return {values, {rows, cols}}; }
  [[nodiscard]] Matrix transpose() const { return {cols, rows, transposed(values, rows, cols)}; }
  [[nodiscard]] Matrix rounded(const Scheme& scheme) const {
    const Buffer<float> decoded = dequantize(quantize(view(), scheme));
    return {rows, cols, {decoded.begin(), decoded.end()}};
  }
};

/// a * transpose(b)
inline std::vector<double> times(const Matrix& a, const Matrix& b) {
  std::vector<double> sums(a.rows * b.rows);
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j < b.rows; ++j) {
      for (std::int64_t k = 0; k < a.cols; ++k) {
        sums[i * b.rows + j] += double{a.values[i * a.cols + k]} * b.values[j * b.cols + k];
      }
    }
  }
  return sums;
}

template <class A, class B>
double dot(const A& a, const B& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

template <class A, class B>
std::vector<double> minus(const A& a, const B& b) {
  std::vector<double> differences(a.begin(), a.end());
  for (std::size_t i = 0; i < a.size(); ++i) differences[i] -= b[i];
  return differences;
}

template <class A, class B>
double squared_distance(const A& a, const B& b) {
  const std::vector<double> differences = minus(a, b);
  return dot(differences, differences);
}

template <class A, class B>
double relative_distance(const A& values, const B& reference) {
  return std::sqrt(squared_distance(values, reference) / dot(reference, reference));
}

/// Gaussian tensors, by default of sizes that no block divides.
struct SampleLayer {
  explicit SampleLayer(std::int64_t m = 40, std::int64_t n = 24, std::int64_t k = 72)
      : x{m, k, normal_values(m * k, 1)},
        w{n, k, normal_values(n * k, 2)},
        dy{m, n, normal_values(m * n, 3)} {}

  [[nodiscard]] LayerTensors tensors() const { return {x.view(), w.view(), dy.view()}; }
  [[nodiscard]] std::vector<double> true_dw() const { return times(dy.transpose(), x.transpose()); }

  Matrix x;
  Matrix w;
  Matrix dy;
};

}  // namespace fp4lab::test
