// The plain model and the fast kernels, called apart.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "tensor/gemm_plan.hpp"

namespace fp4lab::test {

/// A matrix from its stored bytes, without tensor scales.
QuantizedTensor from_bytes(std::string_view scheme, const Shape& shape,
                           std::span<const std::uint8_t> codes,
                           std::span<const std::uint8_t> scales = {});

Product plain_gemm(const QuantizedTensor& a, const QuantizedTensor& b, const GemmSettings& settings,
                   const Epilogue& epilogue = {});

/// The plain model's result and the fast route's, with these rows in place of the library's.
struct BothRoutes {
  Product plain;
  Product fast;
  detail::Index left_to_plain;
};
BothRoutes gemm_with_table(detail::TensorCores table, const QuantizedTensor& a,
                           const QuantizedTensor& b, const GemmSettings& settings,
                           const Epilogue& epilogue = {});

/// The share of the multiply-adds that the fast kernels leave to the plain model.
double plain_share(const QuantizedTensor& a, const QuantizedTensor& b, const GemmSettings& settings,
                   const Epilogue& epilogue = {});

/// Every target, and AVX-512 both with and without VNNI.
void for_each_kernel(const std::function<void()>& check);

/// Requires the plain model's bits from each of those.
void check_against_plain(const QuantizedTensor& a, const QuantizedTensor& b,
                         const Epilogue& epilogue = {},
                         Accumulation model = Accumulation::blackwell);

}  // namespace fp4lab::test
