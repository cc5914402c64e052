// Feeds the FP4 kernels with panels of the operands.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cpu/gemm/kernel.hpp"
#include "cpu/gemm/toward_zero.hpp"

namespace fp4lab::detail {
namespace {

using numeric::kGroupSize;
using simd::kMostGroups;
using simd::kPanelWidth;

/// Some rows of one operand over a stretch of K.
class PackedGroups {
 public:
  PackedGroups(const OperandReader& operand, const numeric::Format& scale_format, bool is_b)
      : operand_(operand), scale_format_(scale_format), is_b_(is_b) {}

  void load(Range rows, Range ks, const simd::GroupOrder& order) {
    rows_ = rows;
    ks_ = ks;
    has_alignments_ = false;
    bounds_.resize(ceil_div(round_up(rows.size, is_b_ ? simd::kGroupBlock.cols : 1), kPanelWidth));
    groups_.resize(panels() * groups());
    for (Index panel = 0; panel < panels(); ++panel) {
      simd::pack_groups(read_panel(panel), order, &groups_[panel * groups()], bounds_[panel]);
    }
  }

  /// Few products need these.
  void load_alignments() {
    if (std::exchange(has_alignments_, true)) return;
    alignments_.resize(groups_.size());
    for (Index panel = 0; panel < panels(); ++panel) {
      simd::pack_alignments(read_panel(panel), &alignments_[panel * groups()]);
    }
  }

  [[nodiscard]] simd::PackedPanels packed() const {
    return {groups_.data(), bounds_.data(), alignments_.data()};
  }

 private:
  static constexpr Index kPitch = kMostGroups * kGroupSize / 2;

  [[nodiscard]] Index panels() const { return std::ssize(bounds_); }
  [[nodiscard]] Index groups() const { return ks_.size / kGroupSize; }

  /// Whole panels are read in place, and the others from a copy that zeros pad.
  simd::StoredPanel read_panel(Index panel) {
    const Index first = rows_.first + panel * kPanelWidth;
    const Range rows = {first, std::clamp<Index>(rows_.end() - first, 0, kPanelWidth)};
    simd::StoredPanel stored = {codes_.data(), kPitch,        scales_.data(),
                                groups(),      scale_format_, is_b_};
    if (rows.size < kPanelWidth) scales_ = {};
    if (rows.size > 0) operand_.read_scales(rows, ks_, kGroupSize, scales_.data(), kPanelWidth);
    if (rows.size == kPanelWidth &&
        ks_.first + round_up(groups(), 2) * kGroupSize <= operand_.cols()) {
      stored.codes = operand_.row_codes(first) + ks_.first / 2;
      stored.pitch = operand_.plan().storage.code_row_bytes;
      return stored;
    }
    std::fill(codes_.begin() + rows.size * kPitch, codes_.end(), 0);
    for (Index row = 0; row < rows.size; ++row) {
      operand_.read_packed(first + row, ks_, &codes_[row * kPitch]);
    }
    return stored;
  }

  const OperandReader& operand_;
  numeric::Format scale_format_;
  bool is_b_;
  Range rows_;
  Range ks_;
  bool has_alignments_ = false;
  std::array<std::uint8_t, kPanelWidth * kPitch> codes_{};
  std::array<float, kPanelWidth * kMostGroups> scales_{};
  Buffer<simd::PanelGroup> groups_;
  Buffer<simd::PanelBounds> bounds_;
  Buffer<simd::PanelAlignment> alignments_;
};

simd::GroupOrder order_of(const Problem& problem) {
  constexpr Index kPair = Index{2} * kGroupSize;
  const Instruction& instruction = problem.instruction;
  return {instruction.depth / kGroupSize, instruction.group / kGroupSize,
          instruction.depth % kPair == 0 && problem.a.spec().block.cols % kPair == 0 &&
              problem.b.spec().block.cols % kPair == 0};
}

class GroupKernel final : public Kernel {
 public:
  explicit GroupKernel(const Problem& problem)
      : a_(problem.a, problem.instruction.scale_format, false),
        b_(problem.b, problem.instruction.scale_format, true),
        order_(order_of(problem)) {}

  [[nodiscard]] Index best_depth() const override { return kMostGroups * kGroupSize; }
  [[nodiscard]] Extent multiple() const override { return simd::kGroupBlock; }
  void load_a(Range rows, Range ks) override { a_.load(rows, ks, order_); }
  void load_b(Range rows, Range ks) override { b_.load(rows, ks, order_); }

  void advance(const simd::SumBlock& block) override {
    strips_.clear();
    {
      const RoundingTowardZero rounding;
      simd::add_group_terms(operands(), block, strips_);
    }
    if (strips_.empty()) return;
    a_.load_alignments();
    b_.load_alignments();
    simd::add_aligned_groups(operands(), block, strips_);
  }

 private:
  [[nodiscard]] simd::GroupOperands operands() const {
    return {a_.packed(), b_.packed(), order_, uses_vnni()};
  }

  PackedGroups a_;
  PackedGroups b_;
  simd::GroupOrder order_;
  std::vector<simd::Position> strips_;
};

}  // namespace

bool& uses_vnni() {
#if defined(__x86_64__)
  static bool uses = __builtin_cpu_supports("avx512vnni");
#else
  static bool uses = false;
#endif
  return uses;
}

std::unique_ptr<Kernel> make_group_kernel(const Problem& problem) {
  const Instruction& instruction = problem.instruction;
  const bool covered =
      instruction.adder == simd::kGroupAdder && instruction.group % kGroupSize == 0 &&
      instruction.scale_stage == ScaleStage::in_terms &&
      (instruction.scale_format == numeric::kE4M3 || instruction.scale_format == numeric::kE8M0);
  if (!covered || !can_round_toward_zero()) return nullptr;
  return std::make_unique<GroupKernel>(problem);
}

}  // namespace fp4lab::detail
