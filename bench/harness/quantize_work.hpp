#pragma once

#include "fp4lab/quantize.hpp"
#include "harness/suite.hpp"

namespace fp4lab::bench {

/// Quantizing into memory that an untimed first call has allocated and touched.
inline Work quantize_into_work(const TensorView& input, const Scheme& scheme, int threads = 1) {
  return [&input, threads, result = quantize(input, scheme)]() mutable {
    quantize_into(input, result, {.threads = threads});
  };
}

}  // namespace fp4lab::bench
