// Packing for the FP32 kernel.
#include <algorithm>
#include <array>

#include "gemm/kernel.hpp"

namespace fp4lab::detail {
namespace {

constexpr Index kFp32KernelDepth = 256;

class Fp32Kernel final : public Kernel {
 public:
  explicit Fp32Kernel(const Problem& problem) : problem_(problem) {}

  [[nodiscard]] Index best_depth() const override { return kFp32KernelDepth; }

  void load_a(Range rows, Range ks) override {
    a_.resize(round_up(rows.size, simd::kRowMultiple) * ks.size);
    for (Index row = 0; row < rows.size; ++row) {
      problem_.a.read_values(rows.first + row, ks, &a_[row * ks.size]);
    }
    std::fill(a_.begin() + rows.size * ks.size, a_.end(), 0.0F);
  }

  void load_b(Range rows, Range ks) override {
    constexpr Index kWidth = simd::kColMultiple;
    const Index padded = round_up(rows.size, kWidth);
    b_.resize(padded * ks.size);
    std::array<float, kFp32KernelDepth> line{};
    for (Index row = 0; row < padded; ++row) {
      if (row < rows.size) problem_.b.read_values(rows.first + row, ks, line.data());
      if (row == rows.size) line.fill(0);
      float* out = &b_[round_down(row, kWidth) * ks.size + row % kWidth];
      for (Index k = 0; k < ks.size; ++k) out[k * kWidth] = line[k];
    }
  }

  void advance(const simd::SumBlock& block) const override {
    simd::add_fp32_products(a_.data(), b_.data(), block);
  }

 private:
  const Problem& problem_;
  Buffer<float> a_;
  Buffer<float> b_;
};

}  // namespace

std::unique_ptr<Kernel> make_fp32_kernel(const Problem& problem) {
  return std::make_unique<Fp32Kernel>(problem);
}

}  // namespace fp4lab::detail
