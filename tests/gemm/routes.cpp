#include "gemm/routes.hpp"

#include <utility>

#include "cpu/gemm/kernel.hpp"
#include "cpu/gemm/multiply.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

struct Multiplied {
  Product product;
  detail::Index plain_work;
};

Multiplied multiply_by(detail::Route route, const detail::GemmPlan& plan) {
  const Options options{.threads = 1};
  Product product = {plan.result.rows, plan.result.cols, Buffer<float>(plan.result.size()),
                     plan.accumulation, plan.note};
  const detail::Index plain_work = detail::multiply(
      detail::make_problem(plan), {std::as_writable_bytes(std::span(product.values))},
      detail::Executor(options), route);
  return {std::move(product), plain_work};
}

}  // namespace

QuantizedTensor from_bytes(std::string_view scheme, const Shape& shape,
                           std::span<const std::uint8_t> codes,
                           std::span<const std::uint8_t> scales) {
  return {.scheme = Scheme(scheme),
          .shape = shape,
          .codes = {codes.begin(), codes.end()},
          .scales = {scales.begin(), scales.end()}};
}

Product plain_gemm(const QuantizedTensor& a, const QuantizedTensor& b, const GemmSettings& settings,
                   const Epilogue& epilogue) {
  return multiply_by(detail::Route::plain,
                     detail::plan_gemm(a.view(), b.view(), settings, epilogue))
      .product;
}

BothRoutes gemm_with_table(detail::TensorCores table, const QuantizedTensor& a,
                           const QuantizedTensor& b, const GemmSettings& settings,
                           const Epilogue& epilogue) {
  const detail::GemmPlan plan = detail::plan_gemm(a.view(), b.view(), settings, epilogue, table);
  const auto [fast, left_to_plain] = multiply_by(detail::Route::fast, plan);
  return {multiply_by(detail::Route::plain, plan).product, fast, left_to_plain};
}

double plain_share(const QuantizedTensor& a, const QuantizedTensor& b, const GemmSettings& settings,
                   const Epilogue& epilogue) {
  const detail::GemmPlan plan = detail::plan_gemm(a.view(), b.view(), settings, epilogue);
  const detail::Index depth = detail::round_up(plan.depth, plan.instruction.depth);
  return static_cast<double>(multiply_by(detail::Route::fast, plan).plain_work) /
         static_cast<double>(plan.result.size() * depth);
}

void for_each_kernel(const std::function<void()>& check) {
  struct WithoutVnni {
    bool had = std::exchange(detail::uses_vnni(), false);
    ~WithoutVnni() { detail::uses_vnni() = had; }
  };
  if (detail::uses_vnni()) check();
  const WithoutVnni without;
  for_each_target([&](const std::string& target) {
    CAPTURE(target);
    check();
  });
}

void check_against_plain(const QuantizedTensor& a, const QuantizedTensor& b,
                         const Epilogue& epilogue, Accumulation model) {
  const Product expected = plain_gemm(a, b, {model}, epilogue);
  for_each_kernel([&] {
    REQUIRE_THAT(difference(gemm(a, b, {model}, epilogue).values, expected.values), is_none());
  });
}

}  // namespace fp4lab::test
