// The vector kernels, and the layouts that they read. Each advances a block of running sums over
// a stretch of K. Each kernel's file shows when it gives the plain model's bits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/quantize/simd/kernels.hpp"
#include "numeric/fused_add.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail::simd {

/// The kernels work on whole multiples of these, so operands and sums are padded to them.
inline constexpr Index kRowMultiple = 12;
inline constexpr Index kColMultiple = 16;
/// The rows of b lie side by side in panels, so that a vector holds one k of several outputs.
inline constexpr Index kPanelWidth = kColMultiple;

struct Position {
  Index row = 0;
  Index col = 0;
};

struct SumBlock {
  float* sums = nullptr;
  Index pitch = 0;
  Extent extent{};       // padded
  Index depth = 0;       // a whole number of steps
  bool is_zero = false;  // true only if every sum is
  /// Receives the outputs that a kernel could not prove. It leaves their sums as they were.
  std::vector<Position>* unproven = nullptr;
  /// Where the outputs go next, which a kernel may prefetch.
  Lines destination{};
};

/// A bit for each lane of a vector.
using LaneBits = std::uint32_t;

/// Adds the outputs of one vector whose bit in `proven` is clear.
[[gnu::noinline]] inline void note_unproven(const SumBlock& block, Position first, Index lanes,
                                            LaneBits proven) {
  for (Index lane = 0; lane < lanes; ++lane) {
    if (((proven >> lane) & 1) == 0) block.unproven->push_back({first.row, first.col + lane});
  }
}

// The epilogue

struct Outputs {
  const float* sums;  // with rows padded to kColMultiple, as is `bias`
  Index pitch;
  Extent extent;
  float factor;
  const float* bias;  // or null
  bool rounds_to_bf16;
  std::byte* out;  // of any alignment, and without padding
  Index out_pitch;
  DType dtype;
};

/// Stores sum * factor + bias, as `numeric::as_f32_output` or `as_bf16_output` gives it.
extern void (&store_outputs)(const Outputs& outputs);

/// sums += (row_scale * col_scales) * run, with one rounding in the addition, for `count` values.
extern void (&add_scaled_run)(const float* run, float row_scale, const float* col_scales,
                              Index count, float* sums);

// FP32

/// `a` is row-major with the pitch `block.depth`; `b` is in panels.
extern void (&add_fp32_products)(const float* a, const float* b, const SumBlock& block);

// Packed FP4, with elements doubled to whole numbers and scales halved to match

/// The only one that the kernel follows.
inline constexpr numeric::Adder kGroupAdder = {35, -139, 23};

/// The kernel works on whole multiples of this.
inline constexpr Extent kGroupBlock = {8, 32};
/// The most groups of a row that are packed at a time.
inline constexpr Index kMostGroups = 32;

/// Added to the elements of b, since the 8-bit multiplier wants one unsigned factor.
inline constexpr int kElementOffset = 12;

/// A small integer that is added to this number's bits is added to its value.
inline constexpr float kDotBias = 0x1.8p23F;

/// Added to the exponent of a scale, so that the sum of two is positive.
inline constexpr int kExponentOffset = 128;

/// One group of each row of a panel. Elements are in an order that both operands share.
struct alignas(64) PanelGroup {
  std::uint8_t elements[numeric::kGroupSize / 4][kPanelWidth * 4];  // four of each row in turn
  float factors[kPanelWidth];                                       // half of each scale
  /// In a: kDotBias, less what the offset in b adds to the group's dot product, or to the pair's
  /// if it is the first of two that share their scales. In b: -kDotBias times the factor.
  float addends[kPanelWidth];
};

/// What decides the exponent of a group's term, and whether it is live.
struct GroupAlignment {
  std::uint16_t non_zeros;  // a bit for each element; none if the scale is zero
  std::int16_t exponent;
};

/// What else is needed of the same group where terms must be aligned.
struct alignas(64) PanelAlignment {
  float scales[kPanelWidth];
  GroupAlignment alignments[kPanelWidth];
  std::int32_t corrections[kPanelWidth];  // in a, to undo the offset in b
};

/// Bounds on the rows of a panel over a stretch of K. A row's span is its length over its unit.
struct alignas(64) PanelBounds {
  /// At least the row's length as a vector, and at least 2^e of each scale in use. Infinity or NaN
  /// if a scale is NaN, or too large or too small for `factors` and `addends` to serve.
  float lengths[kPanelWidth];
  /// A power of two from 2^-51 to 2^40 that divides all its values.
  float units[kPanelWidth];
  /// The square of the widest span, and the same within each step.
  float span;
  float step_spans[kMostGroups];
};

/// How the groups of a row follow each other.
struct GroupOrder {
  Index step_groups;
  Index term_groups;        // the groups of 16 that make one term; they share their scales
  bool pairs_share_scales;  // as in MXFP4; only in steps of an even number of groups
};

/// The rows of a panel, as they are stored.
struct StoredPanel {
  const std::uint8_t* codes;  // readable up to a whole number of pairs of groups
  Index pitch;
  const float* scales;  // group by group, with the rows side by side
  Index groups;
  numeric::Format scale_format;
  bool is_b;
};

extern void (&pack_groups)(const StoredPanel& in, const GroupOrder& order, PanelGroup* groups,
                           PanelBounds& bounds);
extern void (&pack_alignments)(const StoredPanel& in, PanelAlignment* alignments);

/// Panel by panel.
struct PackedPanels {
  const PanelGroup* groups;
  const PanelBounds* bounds;
  const PanelAlignment* alignments;
};

struct GroupOperands {
  PackedPanels a;
  PackedPanels b;
  GroupOrder order;
  bool uses_vnni;  // where the target and the processor have it
};

/// The part of a block that is left to `add_aligned_groups`: one vector of this many rows.
inline constexpr Index kStripRows = 4;

[[gnu::noinline]] inline void note_strip(std::vector<Position>& strips, Position at) {
  strips.push_back(at);
}

/// Advances the sums in which the alignment provably cuts nothing, and lists the other strips.
/// Arithmetic must round toward zero. It needs no `alignments`.
extern void (&add_group_terms)(const GroupOperands& operands, const SumBlock& block,
                               std::vector<Position>& strips);
extern void (&add_aligned_groups)(const GroupOperands& operands, const SumBlock& block,
                                  std::span<const Position> strips);

}  // namespace fp4lab::detail::simd
