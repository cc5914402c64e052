// The memory that a product takes, against that of its operands and its result.

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "fp4lab/gemm.hpp"
#include "fp4lab/quantize.hpp"

namespace fp4lab::bench {
namespace {

struct Trial {
  const char* scheme;
  GemmSettings settings{};
  std::int64_t m = 2048;
  std::int64_t n = 2048;
  std::int64_t k = 2048;
};

double status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) continue;
  double kibibytes = 0;
  status >> kibibytes;
  return 1024 * kibibytes;
}

QuantizedTensor operand(const Scheme& scheme, std::int64_t rows, std::int64_t cols) {
  std::vector<float> values(rows * cols);
  std::ranges::generate(
      values, [random = std::mt19937(), normal = std::normal_distribution<float>()]() mutable {
        return normal(random);
      });
  return quantize(TensorView(values, {rows, cols}), scheme);
}

void measure(const Trial& trial) {
  const QuantizedTensor a = operand(trial.scheme, trial.m, trial.k);
  const QuantizedTensor b = operand(trial.scheme, trial.n, trial.k);
  const auto operands =
      static_cast<double>(a.codes.size() + a.scales.size() + b.codes.size() + b.scales.size());

  // Freed memory that stayed resident would hide new allocations. 5 restarts the peak.
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
  const double before = status_bytes("VmRSS:");
  const Product d = gemm(a, b, trial.settings, {}, {.threads = 2});
  const double peak = operands + status_bytes("VmHWM:") - before;

  const double needed = operands + static_cast<double>(d.values.size() * sizeof(float));
  fmt::print("| `{}` | `{}` | {}x{}x{} | {} | {:.1f} | {:.1f} | {:.2f} |\n",
             accumulation_name(d.accumulation), trial.scheme, trial.m, trial.n, trial.k,
             trial.settings.split_k, needed / 1e6, peak / 1e6, peak / needed);
}

}  // namespace
}  // namespace fp4lab::bench

int main() {
  using fp4lab::Accumulation;
  // A fixed threshold keeps large blocks out of the heap, so that freeing returns them.
  mallopt(M_MMAP_THRESHOLD, 1 << 16);
  fmt::print(
      "## The memory of a product\n\nIn MB, on two threads. The ratio's target is 2 or less.\n\n"
      "| Model | Scheme | MxNxK | Parts of K | Operands and result | Peak | Ratio |\n"
      "|---|---|---|--:|--:|--:|--:|\n");
  for (const fp4lab::bench::Trial& trial :
       std::vector<fp4lab::bench::Trial>{{"nvfp4"},
                                         {"nvfp4", {.split_k = 4, .promote_every = 128}},
                                         {"nvfp4", {}, 16, 4096, 4096},
                                         {"nvfp4", {Accumulation::fp32}},
                                         {"nvfp4", {Accumulation::exact}},
                                         {"mxfp8"},
                                         {"bf16"}}) {
    fp4lab::bench::measure(trial);
  }
  fmt::print("\n");
}
