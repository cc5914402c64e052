// What the Python package adds. python_peers.py times all but the first case.
#include "fp4lab/quantize.hpp"
#include "harness/inputs.hpp"
#include "harness/suite.hpp"

namespace fp4lab::bench {

Suite make_suite() {
  const auto prepare = []() -> Work {
    return [input = TensorView(gaussian_f32().memory(), DType::f32, {4096, 4096})] {
      static_cast<void>(quantize(input, "nvfp4", {.threads = 1}));
    };
  };
  return {.title = "Python",
          .unit = "calls in a thousand seconds",
          .work_per_case = 1000,
          .cases = {{"cpp/quantize", prepare}},
          .tables = {{"Quantizing 16 million values, and 16",
                      {{"numpy/quantize", "cpp/quantize", 1 / 1.1},
                       {"numpy/tiny", "20_microseconds", 1},
                       {"torch/tiny", "20_microseconds", 1}}},
                     {"A 1024x1024 layer on 2048 tokens, forward and backward",
                      {{"te_nvfp4/x1", "torch_fp32/x1", 1.0 / 3},
                       {"te_nvfp4/x2", "torch_fp32/x2", 1.0 / 3}}}}};
}

}  // namespace fp4lab::bench
