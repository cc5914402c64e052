// A matrix product as a kernel author would write it, in any of several orders and with faults to
// switch on. It must stay apart from the diagnoser that it tests.
#pragma once

#include <cstdint>
#include <vector>

#include "faulty/quantizer.hpp"

namespace fp4lab::test {

enum class Order { sequential, pairwise, lanes, split_k, by_size, by_value };

inline constexpr Order kOrders[] = {Order::sequential, Order::pairwise, Order::lanes,
                                    Order::split_k,    Order::by_size,  Order::by_value};

enum class Flaw {
  none,
  alpha_wrong,
  alpha_of_a_only,
  alpha_missing,
  alpha_reciprocal,
  swizzled_read_as_linear,  // these four concern `a`
  linear_read_as_swizzled,
  scales_read_transposed,
  nibbles_swapped,
  tail_dropped,  // the last 32 values of K
  accumulator_8_bits,
  accumulator_11_bits,
  accumulator_14_bits_cut,
  sum_to_fp16,
  scale_to_fp16,  // of `a`, with its tensor scale folded in
  nothing_written,
};

struct GemmKernel {
  Flaw flaw = Flaw::none;
  Order order = Order::sequential;
  DType output = DType::f32;
};

/// a * transpose(b), for blocks of one row or of the whole tensor. It takes the scales for linear.
Matrix run_multiplier(const Target& target, const QuantizedTensor& a, const QuantizedTensor& b,
                      const GemmKernel& kernel = {});

}  // namespace fp4lab::test
