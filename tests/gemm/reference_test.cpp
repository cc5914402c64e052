// The unquantized product against plain loops, bit for bit.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "cpu/gemm/reference_product.hpp"
#include "fp4lab/error.hpp"
#include "support/catch.hpp"
#include "support/draws.hpp"
#include "support/samples.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

using detail::Index;
using detail::ReferenceOperand;

std::vector<std::vector<float>> rows_of_operand(ReferenceOperand operand) {
  const TensorView& view = operand.tensor;
  std::vector<std::vector<float>> rows(operand.transposed ? view.cols() : view.rows());
  for (Index row = 0; row < view.rows(); ++row) {
    for (Index col = 0; col < view.cols(); ++col)
      rows[operand.transposed ? col : row].push_back(view.at(row, col));
  }
  return rows;
}

std::vector<double> chained_sums(ReferenceOperand a, ReferenceOperand b, double start,
                                 bool in_fp32_runs) {
  std::vector<double> sums;
  const auto b_rows = rows_of_operand(b);
  for (const std::vector<float>& left : rows_of_operand(a)) {
    for (const std::vector<float>& right : b_rows) {
      double& sum = sums.emplace_back(start);
      float run = 0;
      for (std::size_t k = 0; k < left.size(); ++k) {
        if (!in_fp32_runs) {
          sum += double{left[k]} * right[k];
          continue;
        }
        run = std::fma(left[k], right[k], run);
        if (k % 256 == 255 || k + 1 == left.size()) sum += std::exchange(run, 0.0F);
      }
    }
  }
  return sums;
}

bool are_same_sums(std::span<const double> found, std::span<const double> expected) {
  return std::ranges::equal(found, expected, [](double a, double b) {
    return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
           (std::isnan(a) && std::isnan(b));
  });
}

void check_reference(ReferenceOperand a, ReferenceOperand b, bool continues, int threads) {
  CAPTURE(a.tensor.shape(), a.transposed, b.tensor.shape(), b.transposed, continues, threads);
  for (const bool in_fp32_runs : {false, true}) {
    const std::vector<double> expected = chained_sums(a, b, continues ? 0.1 : 0, in_fp32_runs);
    for_each_target([&](const std::string& target) {
      CAPTURE(target, in_fp32_runs);
      std::vector<double> sums(expected.size(), 0.1);
      detail::reference_product_into(a, b, {sums, continues, in_fp32_runs}, {.threads = threads});
      CHECK(are_same_sums(sums, expected));
    });
  }
}

TEST_CASE("the reference product is one chain in the order of k, at every edge of its blocks") {
  const std::vector<std::array<Index, 3>> sizes = {
      {1, 1, 1},     {8, 48, 256}, {17, 25, 257}, {3, 610, 259}, {130, 9, 530}, {1100, 140, 3},
      {9, 2400, 17}, {0, 5, 5},    {5, 0, 5},     {5, 5, 0},     {120, 110, 70}};
  int turn = 0;
  for (const auto& [m, n, k] : sizes) {
    const std::vector<float> a = normal_values(m * k, 1);
    const std::vector<float> b = normal_values(n * k, 2);
    const bool flips = ++turn % 2 == 0;
    const TensorView right(b, flips ? Shape{k, n} : Shape{n, k});
    const TensorView other_right(b, flips ? Shape{n, k} : Shape{k, n});
    check_reference({TensorView(a, {m, k})}, {right, flips}, false, 1);
    check_reference({TensorView(a, {k, m}), true}, {other_right, !flips}, true, 3);
  }
}

TEST_CASE("the reference product takes any type, strides and values") {
  std::mt19937_64 random(23);
  for (int trial = 0; trial < 60; ++trial) {
    const DrawnTensor drawn = draw_tensor(random, 1500);
    const TensorView view = drawn.view();
    const bool flips = trial % 2 == 0;
    const Index depth = flips ? view.rows() : view.cols();
    const std::vector<float> values = normal_values(3 * depth, trial);
    const TensorView other(values, {3, depth});
    check_reference({view, flips}, {other}, false, 1);
    check_reference({other}, {view, flips}, false, 1);
  }
}

TEST_CASE("a run in FP32 rounds each step once, also where FP64 would round it to a tie") {
  // The second term is half a unit in the last place of the first, or a hair more or less.
  std::vector<float> a;
  for (const float scale : {1.0F, -0x1p-60F, 0x1p127F}) {
    for (const float first : {1.0F, 1 + 0x1p-23F, 2 - 0x1p-23F}) {
      for (const float second : {1 + 0x1p-23F, -1 - 0x1p-23F, 1.0F, -1.0F})
        a.insert(a.end(), {scale * first, scale * second});
    }
  }
  a.insert(a.end(), {0x1p-127F + 0x1p-149F, 0x1p-126F + 0x1p-149F});  // a subnormal sum
  const std::vector<float> b = {1, 0x1p-24F - 0x1p-47F, 1, 0x1p-24F};
  check_reference({TensorView(a, {std::ssize(a) / 2, 2})}, {TensorView(b, {2, 2})}, false, 1);
}

TEST_CASE("the reference product refuses sizes that do not fit") {
  const std::vector<float> values = normal_values(6, 1);
  const TensorView wide(values, {2, 3});
  CHECK_THROWS_AS(detail::reference_product({wide}, {wide, true}), InputError);
  std::vector<double> sums(5);
  CHECK_THROWS_AS(detail::reference_product_into({wide}, {wide}, {sums}), InputError);
}

}  // namespace
}  // namespace fp4lab::test
