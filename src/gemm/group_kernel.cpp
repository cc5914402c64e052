// Packing for the FP4 kernel, and the bounds by which it proves that alignment cuts nothing.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "gemm/kernel.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

using numeric::kGroupSize;
using simd::kElementOffset;
using simd::kPanelWidth;

constexpr Index kGroupKernelDepth = 512;
constexpr Index kMostGroups = kGroupKernelDepth / kGroupSize;
constexpr Index kGroupBytes = kGroupSize / 2;

/// What is needed of the two codes in a byte.
struct CodePair {
  std::array<std::int8_t, 2> elements;
  std::array<std::uint8_t, 2> offset_elements;
  std::int32_t sums;  // 2^16 times the sum of the elements, plus the sum of their squares
};

constexpr auto kCodePairs = [] {
  std::array<CodePair, 256> pairs{};
  for (std::uint32_t byte = 0; byte < pairs.size(); ++byte) {
    for (const int half : {0, 1}) {
      const int element = numeric::doubled_e2m1(byte >> (4 * half));
      pairs[byte].elements[half] = static_cast<std::int8_t>(element);
      pairs[byte].offset_elements[half] = static_cast<std::uint8_t>(element + kElementOffset);
      pairs[byte].sums += element * 0x10000 + element * element;
    }
  }
  return pairs;
}();

/// One row over the stretch of K. A row of padding is all zeros.
struct Line {
  std::array<std::uint8_t, kGroupKernelDepth / 2> codes;
  std::array<float, kMostGroups> scales;
  std::array<std::int32_t, kMostGroups> sums;  // as in CodePair; filled while packing

  Line(const OperandReader& operand, Range rows, Index row, Range ks) {
    if (row < rows.size) {
      operand.read_packed(rows.first + row, ks, codes.data());
      operand.read_scales(rows.first + row, ks, kGroupSize, scales.data());
    } else {
      codes.fill(0);
      scales.fill(0);
    }
  }

  [[nodiscard]] simd::GroupAlignment alignment(Index group, const numeric::Format& format) const {
    // The order of the bits does not matter, as long as both operands have the same.
    const auto word = read_unaligned<std::uint64_t>(&codes[group * kGroupBytes]);
    const std::uint64_t spread = (word | word >> 1 | word >> 2) & 0x1111111111111111U;
    const std::uint64_t non_zeros = spread | spread >> 15 | spread >> 30 | spread >> 45;
    const int exponent = std::max(static_cast<int>(numeric::to_bits(scales[group]) >> 23) - 127,
                                  format.min_exponent);
    return {static_cast<std::uint16_t>(scales[group] == 0 ? 0 : non_zeros),
            static_cast<std::int16_t>(exponent + simd::kExponentOffset)};
  }
};

struct Bounds {
  Buffer<double> lengths;
  Buffer<double> units;

  void resize(Index rows) {
    lengths.resize(rows);
    units.resize(rows);
  }

  [[nodiscard]] simd::RowBounds view() const { return {lengths.data(), units.data()}; }

  void measure(Index row, const Line& line, Index groups, const numeric::Format& format) {
    constexpr float kNone = std::numeric_limits<float>::infinity();
    const float lowest = numeric::min_normal(format);
    double squares = 0;
    float least = kNone;
    for (Index group = 0; group < groups; ++group) {
      const float scale = line.scales[group];
      const int element_squares = line.sums[group] & 0xFFFF;
      if ((element_squares == 0 || scale == 0) && !numeric::is_nan(scale)) continue;
      // Raised so that the length is also at least 2^e, which small elements and a subnormal scale
      // fall short of. A NaN stays one.
      const double raised = scale < lowest ? lowest : scale;
      squares += std::max(element_squares, 4) * (raised * raised);
      least = std::min(least, scale);
    }
    // The margin covers the roundings here and in the kernel's product of two lengths.
    lengths[row] = std::sqrt(squares) * (0.5 + 0x1p-30);
    units[row] = least == kNone ? kNone : std::ldexp(0.5, numeric::term_of(format, least).unit);
  }
};

class GroupKernel final : public Kernel {
 public:
  explicit GroupKernel(const Problem& problem)
      : problem_(problem), scale_format_(problem.instruction.scale_format) {}

  [[nodiscard]] Index best_depth() const override { return kGroupKernelDepth; }

  void load_a(Range rows, Range ks) override {
    const Index padded = round_up(rows.size, simd::kRowMultiple);
    const Index groups = ks.size / kGroupSize;
    a_.resize(padded * groups);
    a_bounds_.resize(padded);
    for (Index row = 0; row < padded; ++row) {
      Line line(problem_.a, rows, row, ks);
      for (Index group = 0; group < groups; ++group) {
        simd::RowGroup& out = a_[row * groups + group];
        std::int32_t sums = 0;
        for (Index i = 0; i < kGroupBytes; ++i) {
          const CodePair& pair = kCodePairs[line.codes[group * kGroupBytes + i]];
          std::memcpy(&out.elements[2 * i], pair.elements.data(), 2);
          sums += pair.sums;
        }
        line.sums[group] = sums;
        out.scale = 0.5 * line.scales[group];
        out.correction[0] = static_cast<std::int16_t>(-kElementOffset * (sums >> 16));
        out.correction[1] = 0;
        out.alignment = line.alignment(group, scale_format_);
      }
      a_bounds_.measure(row, line, groups, scale_format_);
    }
  }

  void load_b(Range rows, Range ks) override {
    const Index padded = round_up(rows.size, simd::kColMultiple);
    const Index groups = ks.size / kGroupSize;
    b_.resize(padded / kPanelWidth * groups);
    b_bounds_.resize(padded);
    for (Index row = 0; row < padded; ++row) {
      Line line(problem_.b, rows, row, ks);
      const Index lane = row % kPanelWidth;
      for (Index group = 0; group < groups; ++group) {
        simd::PanelGroup& out = b_[row / kPanelWidth * groups + group];
        std::int32_t sums = 0;
        for (Index i = 0; i < kGroupBytes; ++i) {
          const CodePair& pair = kCodePairs[line.codes[group * kGroupBytes + i]];
          std::memcpy(&out.elements[i / 2][4 * lane + i % 2 * 2], pair.offset_elements.data(), 2);
          sums += pair.sums;
        }
        line.sums[group] = sums;
        out.scales[lane] = 0.5 * line.scales[group];
        out.alignments[lane] = line.alignment(group, scale_format_);
      }
      b_bounds_.measure(row, line, groups, scale_format_);
    }
  }

  void advance(const simd::SumBlock& block) const override {
    const bool pairs_share_scales = problem_.a.spec().block.cols % (Index{2} * kGroupSize) == 0 &&
                                    problem_.b.spec().block.cols % (Index{2} * kGroupSize) == 0;
    simd::add_group_terms(
        {a_.data(), b_.data(), a_bounds_.view(), b_bounds_.view(), pairs_share_scales}, block);
  }

 private:
  const Problem& problem_;
  numeric::Format scale_format_;
  Buffer<simd::RowGroup> a_;
  Buffer<simd::PanelGroup> b_;
  Bounds a_bounds_;
  Bounds b_bounds_;
};

}  // namespace

std::unique_ptr<Kernel> make_group_kernel(const Problem& problem) {
  return std::make_unique<GroupKernel>(problem);
}

}  // namespace fp4lab::detail
