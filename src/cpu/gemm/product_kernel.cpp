// Feeds the kernels whose terms are single products with panels of the operands.
#include <algorithm>
#include <array>
#include <numeric>

#include "cpu/gemm/kernel.hpp"
#include "cpu/gemm/simd/factors.hpp"
#include "cpu/gemm/toward_zero.hpp"

namespace fp4lab::detail {
namespace {

using simd::kMostFactors;
using simd::kPanelWidth;

/// Some rows of one operand over a stretch of K.
class PackedFactors {
 public:
  PackedFactors(const Instruction& instruction, const OperandReader& operand, bool is_b,
                Index multiple)
      : instruction_(instruction), operand_(operand), is_b_(is_b), multiple_(multiple) {}

  /// Calls `refine(stored, values, panel)` on each panel, while it is in the cache.
  template <class Refine>
  void load(Range rows, Range ks, Refine refine) {
    const Index bytes = ks.size * simd::panel_bytes(is_b_);
    fit_.resize(panels(rows));
    values_.resize(fit_.size() * ks.size * kPanelWidth);
    exponents_.resize(fit_.size() * bytes);
    for (Index panel = 0; panel < std::ssize(fit_); ++panel) {
      const Index first = rows.first + panel * kPanelWidth;
      const simd::StoredFactors stored =
          read_panel({first, std::clamp<Index>(rows.end() - first, 0, kPanelWidth)}, ks);
      float* const values = &values_[panel * ks.size * kPanelWidth];
      fit_[panel] = simd::pack_factors(stored, values, &exponents_[panel * bytes]);
      refine(stored, values, panel);
    }
  }

  [[nodiscard]] Index panels(Range rows) const {
    return ceil_div(round_up(rows.size, multiple_), kPanelWidth);
  }
  [[nodiscard]] simd::Factors packed() const {
    return {values_.data(), exponents_.data(), fit_.data(),
            std::ranges::count(fit_, (1U << kPanelWidth) - 1) == std::ssize(fit_)};
  }

 private:
  static constexpr Index kPitch = 2 * kMostFactors;
  static constexpr Index kLeastStep = 8;

  simd::StoredFactors read_panel(Range rows, Range ks) {
    const Index scale_depth = std::gcd(instruction_.depth, Index{numeric::kProductBlock});
    std::fill_n(scales_.begin(), ks.size / scale_depth * kPanelWidth, 1.0F);
    if (rows.size > 0 && instruction_.scale_stage == ScaleStage::in_terms) {
      operand_.read_scales(rows, ks, scale_depth, scales_.data(), kPanelWidth);
    }
    for (Index row = 0; row < rows.size; ++row) {
      operand_.read_packed(rows.first + row, ks, &codes_[row * kPitch]);
      operand_.prefetch_codes(rows.first + row + kPanelWidth, ks);
    }
    std::fill(codes_.begin() + rows.size * kPitch, codes_.end(), 0);
    return {.codes = codes_.data(),
            .pitch = kPitch,
            .code_bits = operand_.plan().storage.code_bits,
            .format = operand_.spec().element,
            .min_exponent = element_format(instruction_, operand_).min_exponent,
            .scales = scales_.data(),
            .scale_depth = scale_depth,
            .depth = ks.size,
            .lowered = instruction_.datapath == Datapath::lowered_products,
            .is_b = is_b_};
  }

  const Instruction& instruction_;
  const OperandReader& operand_;
  bool is_b_;
  Index multiple_;  // of the rows
  std::array<std::uint8_t, kPanelWidth * kPitch> codes_{};
  std::array<float, kPanelWidth * kMostFactors / kLeastStep> scales_{};
  Buffer<float> values_;
  Buffer<std::uint8_t> exponents_;
  Buffer<simd::LaneBits> fit_;
};

/// What the three kernels share. Side 0 is a, and side 1 is b.
class FactorKernel : public Kernel {
 public:
  explicit FactorKernel(const Problem& problem, Extent multiple = simd::kFactorBlock)
      : instruction_(problem.instruction),
        multiple_(multiple),
        sides_{{{instruction_, problem.a, false, multiple.rows},
                {instruction_, problem.b, true, multiple.cols}}} {}

  [[nodiscard]] Index best_depth() const override { return kMostFactors; }
  [[nodiscard]] Extent multiple() const final { return multiple_; }
  void load_a(Range rows, Range ks) final { load(sides_[0], 0, rows, ks); }
  void load_b(Range rows, Range ks) final { load(sides_[1], 1, rows, ks); }

 protected:
  virtual void load(PackedFactors& packed, int side, Range rows, Range ks) = 0;

  [[nodiscard]] const Instruction& instruction() const { return instruction_; }
  [[nodiscard]] bool is_lowered() const {
    return instruction_.datapath == Datapath::lowered_products;
  }
  [[nodiscard]] Index step_depth() const { return instruction_.depth / (is_lowered() ? 2 : 1); }
  [[nodiscard]] simd::FactorOperands factors() const {
    return {sides_[0].packed(), sides_[1].packed(), instruction_.adder, step_depth()};
  }

 private:
  const Instruction& instruction_;
  Extent multiple_;
  std::array<PackedFactors, 2> sides_;
};

class WideKernel final : public FactorKernel {
 public:
  using FactorKernel::FactorKernel;

  // A panel of b then stays in the first-level cache.
  [[nodiscard]] Index best_depth() const override {
    return std::max<Index>(128, instruction().depth);
  }

  void advance(const simd::SumBlock& block) override {
    const simd::WideOperands operands = {factors(),
                                         {values_[0].data(), signs_[0].data()},
                                         {values_[1].data(), signs_[1].data()},
                                         significands_[0],
                                         is_lowered()};
    const RoundingTowardZero rounding;
    simd::add_product_terms(operands, block);
  }

 private:
  void load(PackedFactors& packed, int side, Range rows, Range ks) override {
    const Index sign_bytes = ks.size / 4 * simd::panel_bytes(side == 1);
    values_[side].resize(packed.panels(rows) * ks.size * kPanelWidth);
    signs_[side].resize(packed.panels(rows) * sign_bytes);
    significands_[side] = 0;
    packed.load(rows, ks, [&](const simd::StoredFactors& in, const float* values, Index panel) {
      const float sum = simd::widen_factors(values, ks.size, step_depth(), in.is_b,
                                            &values_[side][panel * ks.size * kPanelWidth],
                                            &signs_[side][panel * sign_bytes]);
      significands_[side] = std::max(significands_[side], sum);
    });
  }

  std::array<Buffer<double>, 2> values_;
  std::array<Buffer<std::uint8_t>, 2> signs_;
  std::array<float, 2> significands_{};
};

class NarrowKernel final : public FactorKernel {
 public:
  explicit NarrowKernel(const Problem& problem) : FactorKernel(problem, simd::kNarrowBlock) {}

  void advance(const simd::SumBlock& block) override {
    const simd::NarrowOperands operands = {factors(), steps_[0].data(), steps_[1].data(),
                                           uses_vnni()};
    const RoundingTowardZero rounding;
    narrow_steps_in_full() += simd::add_narrow_products(operands, block);
  }

 private:
  void load(PackedFactors& packed, int side, Range rows, Range ks) override {
    const Index steps = ks.size / simd::kNarrowStep;
    steps_[side].resize(packed.panels(rows) * steps);
    packed.load(rows, ks, [&](const simd::StoredFactors& in, const float* values, Index panel) {
      simd::pack_steps(in, values, &steps_[side][panel * steps]);
    });
  }

  std::array<Buffer<simd::PanelStep>, 2> steps_;
};

class LateAddendKernel final : public FactorKernel {
 public:
  using FactorKernel::FactorKernel;

  void advance(const simd::SumBlock& block) override {
    simd::add_late_addends(factors(), instruction().datapath == Datapath::two_lanes, block);
  }

 private:
  void load(PackedFactors& packed, int /*side*/, Range rows, Range ks) override {
    packed.load(rows, ks, [](const auto&... /*panel*/) {});
  }
};

/// Whether FP32 holds each element times its scale. Scaled ones have at most 8 bits, and
/// are at least 2^-17 times 2^-127.
bool has_plain_factors(const Instruction& instruction, const SchemeSpec& spec) {
  return spec.element.mantissa_bits <= simd::kMostFactorMantissaBits &&
         (!has_inner_scales(spec) || instruction.scale_stage == ScaleStage::at_promotion ||
          (instruction.scale_format == numeric::kE8M0 &&
           spec.block.cols % numeric::kProductBlock == 0 && spec.element.exponent_bits <= 5));
}

bool suits_late_addend_kernel(const Instruction& instruction) {
  return (instruction.datapath == Datapath::late_addend ||
          instruction.datapath == Datapath::two_lanes) &&
         instruction.adder == simd::kLateAdder &&
         (instruction.depth == 8 || instruction.depth == 16);
}

bool suits_narrow_kernel(const Problem& problem) {
  const Instruction& instruction = problem.instruction;
  return instruction.datapath == Datapath::products && instruction.adder == simd::kNarrowAdder &&
         instruction.depth == simd::kNarrowStep &&
         std::max(problem.a.spec().element.mantissa_bits, problem.b.spec().element.mantissa_bits) <=
             simd::kNarrowMantissaBits;
}

// A byte counts the negative terms of a step.
bool suits_wide_kernel(const Instruction& instruction) {
  const numeric::Adder& adder = instruction.adder;
  return (instruction.datapath == Datapath::products ||
          instruction.datapath == Datapath::lowered_products) &&
         numeric::only_cuts(adder) && adder.fraction_bits <= 25 && adder.lowest_exponent <= -100 &&
         instruction.depth % 16 == 0 && instruction.depth < 256;
}

}  // namespace

Index& narrow_steps_in_full() {
  thread_local Index steps = 0;
  return steps;
}

std::unique_ptr<Kernel> make_product_kernel(const Problem& problem) {
  const Instruction& instruction = problem.instruction;
  if (instruction.group > 1 || !has_plain_factors(instruction, problem.a.spec()) ||
      !has_plain_factors(instruction, problem.b.spec()))
    return nullptr;
  if (suits_late_addend_kernel(instruction)) return std::make_unique<LateAddendKernel>(problem);
  if (!can_round_toward_zero()) return nullptr;
  if (suits_narrow_kernel(problem)) return std::make_unique<NarrowKernel>(problem);
  if (suits_wide_kernel(instruction)) return std::make_unique<WideKernel>(problem);
  return nullptr;
}

}  // namespace fp4lab::detail
