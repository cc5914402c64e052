// Prints one checksum over many schemes, products and analyses, and fails unless every vector
// target, number of threads and floating-point mode gives it. scripts/same-bits compares builds.
#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <iomanip>
#include <iostream>
#include <optional>
#include <random>
#include <string_view>

#include "fp4lab/analyze.hpp"
#include "fp4lab/quantize.hpp"
#include "fp4lab/recipe.hpp"
#include "support/targets.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fp4lab::test {
namespace {

constexpr int kMostThreads = 8;

class Checksum {
 public:
  template <class... Numbers>
  void add(Numbers... numbers) {
    (add_bytes(std::as_bytes(std::span(&numbers, 1))), ...);
  }

  template <class List>
  void add_all(const List& list) {
    add(list.size());
    add_bytes(std::as_bytes(std::span(list)));
  }

  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  void add_bytes(std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) {
      value_ = (value_ ^ static_cast<std::uint8_t>(byte)) * 0x100000001B3;  // FNV-1a
    }
  }

  std::uint64_t value_ = 0xCBF29CE484222325;
};

/// Bits from integers alone, since libraries and modes would change computed values.
class Matrix {
 public:
  /// Each row spans eight binades, and the rows' highest lie in `lowest` to `lowest + spread`.
  Matrix(std::int64_t rows, std::int64_t cols, std::uint32_t lowest = 124, std::uint32_t spread = 6)
      : shape_{rows, cols} {
    std::mt19937_64 random(rows * cols + lowest);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::uint64_t top = lowest + random() % spread;
      for (std::int64_t col = 0; col < cols; ++col) {
        const std::uint64_t bits = random();
        const std::uint64_t exponent = top - std::min(top, bits >> 61);
        f32_.push_back(static_cast<std::uint32_t>((bits & 0x807FFFFF) | exponent << 23));
        bf16_.push_back(static_cast<std::uint16_t>(f32_.back() >> 16));
      }
    }
  }

  void set(std::size_t index, std::uint32_t bits) { f32_.at(index) = bits; }

  /// F16 and F64 take the same bits for other values.
  [[nodiscard]] TensorView as(DType dtype) const {
    if (dtype_bytes(dtype) == 2) return {std::as_bytes(std::span(bf16_)), dtype, shape_};
    return {std::as_bytes(std::span(f32_)), dtype, {shape_[0] * 4 / dtype_bytes(dtype), shape_[1]}};
  }

 private:
  Shape shape_;
  std::vector<std::uint32_t> f32_;
  std::vector<std::uint16_t> bf16_;
};

std::vector<Scheme> many_schemes() {
  std::vector<Scheme> schemes;
  for (const char* sweep : {
           "{mxfp6-e2m3,mxfp6-e3m2,mxfp8,mxfp8-e5m2,mxint8,fp8,fp8-e5m2,bf16,fp16}",
           "{nvfp4,mxfp4}:dialect={te,ocp,torchao,modelopt,compressed-tensors,vllm,ggml}",
           "nvfp4:block={3,8,16x16,row}",
           "nvfp4:scale={ue5m3,bf16,fp32}",
           "nvfp4:rule={up,4over6-mse,4over6-mae,best}",
           "mxfp4:rule={ceil,even,rceil}",
           "nvfp4:round={nearest-away,nearest-toward-zero,toward-zero,stochastic,stochastic-8}",
           "{nvfp4:rht=16,mxfp4:rht=128},axis={row,col}",
           "nvfp4:{global=row,amax=3,prescale=16/17,element=int4}",
       }) {
    std::ranges::copy(expand_sweep(sweep).schemes, std::back_inserter(schemes));
  }
  return schemes;
}

void add_stats(Checksum& sum, const ErrorStats& stats) {
  sum.add(stats.values, stats.non_finite, stats.flushed, stats.clipped, stats.stored_bits,
          stats.signal, stats.squared_error, stats.error_sum, stats.error_dot_signal,
          stats.max_error, stats.bits_per_value(), stats.mse(), stats.sqnr_db(), stats.bias(),
          stats.shrink(), stats.flushed_share(), stats.clipped_share());
}

void add_detail(Checksum& sum, const ErrorDetail& detail) {
  add_stats(sum, detail.stats);
  sum.add(detail.clipping_share, detail.flushing_share, detail.rounding_share,
          detail.unrounded_scale_mse, detail.scale_cost_db, detail.zero_blocks,
          detail.scales_underflowed, detail.scales_saturated, detail.crest_factor,
          detail.block_error);
  for (const CodeUse& use : detail.code_use) sum.add(use.count);
  sum.add_all(detail.worst_blocks);
  sum.add_all(detail.worst_rows);
  sum.add_all(detail.worst_cols);
}

QuantizedTensor add_quantized(Checksum& sum, const TensorView& x, const Scheme& scheme,
                              const Options& options) {
  QuantizedTensor q = quantize(x, scheme, options);
  sum.add_all(q.codes);
  sum.add_all(q.scales);
  sum.add_all(q.tensor_scale);
  add_stats(sum, analyze(x, scheme, options));
  return q;
}

void add_quantizers(Checksum& sum, const Options& options) {
  static const Matrix usual(22, 100);
  static const Matrix tiny(6, 100, 0, 12);
  static const Matrix extreme = [] {
    Matrix matrix(12, 100, 1, 254);
    matrix.set(3, 0x7F800000);
    matrix.set(250, 0xFFC00001);
    for (std::size_t i = 400; i < 440; ++i) matrix.set(i, i % 2 == 0 ? 0 : 0x80000000);
    return matrix;
  }();
  for (const Scheme& scheme : many_schemes()) {
    for (const TensorView& x : {usual.as(DType::bf16), usual.as(DType::f16), usual.as(DType::f64),
                                tiny.as(DType::f32), extreme.as(DType::f32)}) {
      sum.add_all(dequantize(add_quantized(sum, x, scheme, options), options));
    }
    add_detail(sum, analyze_detail(usual.as(DType::f32), scheme, options));
  }

  // Large enough for eight threads, and the first for the quantizer's shortcut.
  static const Matrix large(1024, 1024);
  static const Matrix ragged(523, 530);
  add_quantized(sum, large.as(DType::bf16), "nvfp4", options);
  const TensorView x = ragged.as(DType::f32);
  sum.add_all(dequantize(add_quantized(sum, x, "nvfp4:round=stochastic,rht=16", options), options));
  add_detail(sum, analyze_detail(x, "mxfp4", options));
}

void add_products(Checksum& sum, const Options& options) {
  static const std::array<Matrix, 4> operands = {Matrix(13, 200), Matrix(18, 200),
                                                 Matrix(13, 200, 40, 40), Matrix(18, 200, 40, 40)};
  static const Matrix bias(1, 18);
  using enum Accumulation;
  for (const Scheme scheme : {"nvfp4", "mxfp4", "mxfp8", "fp8", "fp8:block=128", "bf16"}) {
    for (const int first : {0, 2}) {
      const QuantizedTensor a = quantize(operands[first].as(DType::f32), scheme);
      const QuantizedTensor b = quantize(operands[first + 1].as(DType::f32), scheme);
      for (const Accumulation model : {blackwell, blackwell_mma_sync, hopper, fp32, exact}) {
        if (!can_multiply(model, scheme, scheme)) continue;
        sum.add_all(gemm(a, b, {.accumulation = model}, {}, options).values);
      }
      const GemmSettings split = {.split_k = 2, .output = DType::bf16};
      sum.add_all(gemm(a, b, split, {.bias = bias.as(DType::f32)}, options).values);
    }
  }

  static const Matrix x(272, 64);
  static const Matrix w(288, 64);
  static const Matrix dy(272, 288, 100);
  const TensorView weights = w.as(DType::f32);
  sum.add_all(forward(x.as(DType::bf16), weights, "te_nvfp4", {}, {}, options).values);
  const auto [dx, dw] = backward(x.as(DType::bf16), weights, dy.as(DType::bf16), "te_nvfp4", {},
                                 WantedGradients::both, options);
  if (dx) sum.add_all(dx->values);
  if (dw) sum.add_all(dw->values);
}

struct Caller {
  int threads;
  int rounding = FE_TONEAREST;
  bool flushes = false;
};

/// On OpenMP's threads too, as PyTorch may leave them.
void set_modes(const Caller& caller) {
#pragma omp parallel num_threads(kMostThreads)
  {
    std::fesetenv(FE_DFL_ENV);
    std::fesetround(caller.rounding);
#ifdef __x86_64__
    if (caller.flushes) _mm_setcsr(_mm_getcsr() | 0x8040);
#else
    std::uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    if (caller.flushes) asm volatile("msr fpcr, %0" : : "r"(control | 1U << 24));
#endif
  }
}

std::uint64_t checksum_for(const Caller& caller) {
  set_modes(caller);
  Checksum sum;
  add_quantizers(sum, {.threads = caller.threads});
  add_products(sum, {.threads = caller.threads});
  return sum.value();
}

constexpr std::array<Caller, kMostThreads> kCallers = {{{1},
                                                        {2, FE_TONEAREST, true},
                                                        {3, FE_UPWARD},
                                                        {4, FE_DOWNWARD},
                                                        {5, FE_TOWARDZERO},
                                                        {6, FE_UPWARD, true},
                                                        {7},
                                                        {8, FE_DOWNWARD, true}}};

}  // namespace
}  // namespace fp4lab::test

/// With `--brief`, for slow builds, each target meets only one caller.
int main(int argc, char** argv) {
  using fp4lab::test::kCallers;
  const bool brief = argc > 1 && std::string_view(argv[1]) == "--brief";
  std::optional<std::uint64_t> first;
  bool agree = true;
  std::size_t turn = 0;
  fp4lab::test::for_each_target([&](const std::string& target) {
    std::cerr << target << ' ';
    for (std::size_t i = 0; i < (brief ? 1 : kCallers.size()); ++i) {
      const fp4lab::test::Caller& caller = kCallers[turn++ % kCallers.size()];
      const std::uint64_t sum = fp4lab::test::checksum_for(caller);
      if (!first) first = sum;
      if (sum != first) std::cerr << "(differs on " << caller.threads << " threads) ";
      agree = agree && sum == first;
    }
  });
  if (!agree || !first) return 1;
  std::cout << std::hex << std::setw(16) << std::setfill('0') << *first << '\n';
  return 0;
}
