// Products of FP8 and narrower floats. They have so few bits that alignment cuts hardly any, so a
// step adds most of them with plain multiply-adds of FP32, and aligns only the rest.
//
// In place of 2^E it takes the larger of c's binade and the product of the rows' binades. That is
// 2^E itself where c is the larger. Elsewhere it is too large, which changes nothing unless it cuts
// c or a term. If it does, the step is taken again in full.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/simd/narrow_products.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <bit>

#include "cpu/gemm/simd/factors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr int kKept = kNarrowAdder.fraction_bits;
/// A patch has kRows rows and kVectors vectors of columns. A strip is a quad of one vector.
constexpr Index kRows = kFactorRows;
constexpr Index kVectors = 2;
constexpr Index kCols = kVectors * kLanes;
constexpr Index kStrips = kRows / kQuad * kVectors;
/// The rows whose sums stay in the first-level cache from step to step.
constexpr Index kMostRows = 96;

/// A bit for each value of k in a step, or for each strip of a patch.
using Set = std::uint32_t;
constexpr Set kAllStrips = (1 << kStrips) - 1;

/// One step of the columns of a patch.
struct Columns {
  const float* values[kVectors];
  float binades[kVectors][kLanes];
  float weights[kVectors][kLanes];
  float grains[kNarrowStep];
  float reach;
};

/// One step of its rows.
struct Rows {
  const float* values;
  const StepBounds* bounds;
  Index lane;
};

/// What is known of a patch's step before any product is taken.
struct Forecast {
  float aligners[kRows][kVectors][kLanes];
  float units[kRows][kVectors][kLanes];
  std::int32_t starts[kRows][kVectors][kLanes];  // c, in units
  float cut_off[kStrips][kLanes];                // not zero where too large an E has cut something
  Set aligned;                                   // the terms that cannot be added in FP32
  Set watched;                                   // those of them that too large an E may cut
  bool is_hopeless;
};

constexpr Index strip_of(Index row, Index v) {
  return row / kQuad * kVectors + v;
}

HWY_INLINE void read_columns(const NarrowOperands& operands, Index depth, Index first, Index step,
                             Columns& b) {
  std::fill_n(b.grains, kNarrowStep, 0x1p60F);
  b.reach = 0;
  for (Index v = 0, col = first; v < kVectors; ++v, col += kLanes) {
    const StepBounds& bounds = operands.b[col / kPanelWidth * (depth / kNarrowStep) + step];
    const Index lane = col % kPanelWidth;
    b.values[v] =
        operands.factors.b.values + row_start(col, depth) + step * kNarrowStep * kPanelWidth;
    store(load(bounds.binades + lane), b.binades[v]);
    store(load(bounds.weights + lane), b.weights[v]);
    b.reach = std::max(b.reach, bounds.reach);
    for (Index q = lane / kQuad; q < (lane + kLanes) / kQuad; ++q) {
      for (Index k = 0; k < kNarrowStep; k += kLanes) {
        store(smaller(load(b.grains + k), load(bounds.grains[q] + k)), b.grains + k);
      }
    }
  }
}

HWY_INLINE Rows rows_at(const NarrowOperands& operands, Index depth, Index row, Index step) {
  return {operands.factors.a.values + row_start(row, depth) + step * kNarrowStep * kPanelWidth,
          operands.a + row / kPanelWidth * (depth / kNarrowStep) + step, row % kPanelWidth};
}

HWY_INLINE Lane binade_bound(const Rows& a, const Columns& b, Index row, Index v) {
  return splat(a.bounds->binades[a.lane + row]) * load(b.binades[v]);
}

/// The bits of what is lost when `value` becomes `whole` units.
HWY_INLINE Lane cut_off(Lane value, Ints whole, Lane unit) {
  return hn::NegMulAdd(hn::ConvertTo(kF32, whole), unit, value);
}

// Over the product of two rows' weights, each term of a k is a multiple of a power of two that is
// at least the product of the two grains. By the Cauchy-Schwarz inequality no partial sum exceeds
// 1. So the terms whose grain reaches 2^-24 add exactly, and none is cut if it reaches the unit.
HWY_INLINE void sort_terms(const Rows& a, const Columns& b, Lane highest, Forecast& out) {
  constexpr float kMargin = 1 + 0x1p-16F;
  const Lane to_unit = splat(kMargin / (1 << kKept));
  const Lane coarsest = larger(highest, splat(2)) * to_unit;
  const Lane unsure = splat(a.bounds->reach * b.reach) * to_unit;
  Set aligned = 0;
  Set watched = 0;
  Lane finest = splat(1);
  FP4LAB_UNROLLED for (Index k = 0; k < kNarrowStep; k += kLanes) {
    const auto* own = &a.bounds->grains[a.lane / kQuad];
    const Lane grain =
        smaller(load(own[0] + k), load(own[kRows / kQuad - 1] + k)) * load(b.grains + k);
    aligned |= mask_bits(kF32, grain < coarsest) << k;
    watched |= mask_bits(kF32, grain < unsure) << k;
    finest = smaller(finest, grain);
  }
  out.aligned = aligned;
  out.watched = watched & aligned;
  // A finer term could underflow, and its cut would go unseen. Many are quicker taken in full.
  out.is_hopeless = !hn::AllFalse(kF32, finest < splat(0x1p-48F)) ||
                    std::popcount(aligned) + std::popcount(out.watched) > 24;
}

HWY_INLINE void forecast(const Rows& a, const Columns& b, const float* sums, Forecast& out) {
  Lane highest = splat(0);
  FP4LAB_UNROLLED for (Index v = 0; v < kVectors; ++v) {
    Lane heights = splat(0);
    Lane lost = splat(0);
    FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
      const Lane c = load(sums + row * kCols + v * kLanes);
      const Lane binade = larger(keep_bits(c, numeric::kExponentMask), binade_bound(a, b, row, v));
      const Lane aligner = aligner_of(binade, kKept);
      const Lane unit = unit_of(binade, kKept);
      const Ints start = truncate(c * aligner);
      store(aligner, out.aligners[row][v]);
      store(unit, out.units[row][v]);
      hn::StoreU(start, kI32, out.starts[row][v]);
      heights = larger(heights, binade * splat(a.bounds->weights[a.lane + row]));
      lost = row % kQuad == 0 ? cut_off(c, start, unit) : hn::Or(lost, cut_off(c, start, unit));
      if (row % kQuad == kQuad - 1) store(lost, out.cut_off[strip_of(row, v)]);
    }
    highest = larger(highest, heights * load(b.weights[v]));
  }
  sort_terms(a, b, hn::MaxOfLanes(kF32, highest), out);
}

/// Notes where a term is cut although c does not set E.
HWY_NOINLINE void watch_terms(const Rows& a, const Columns& b, const float* sums, Forecast& known) {
  for (Set rest = known.watched; rest != 0; rest &= rest - 1) {
    const Index at = Index{std::countr_zero(rest)} * kPanelWidth;
    FP4LAB_ROLLED for (Index strip = 0; strip < kStrips; ++strip) {
      const Index v = strip % kVectors;
      const Index top = strip / kVectors * kQuad;
      Lane lost = load(known.cut_off[strip]);
      FP4LAB_UNROLLED for (Index i = 0; i < kQuad; ++i) {
        const Index row = top + i;
        const Condition is_bounded =
            hn::Abs(load(sums + row * kCols + v * kLanes)) < binade_bound(a, b, row, v);
        const Lane term =
            hn::IfThenElseZero(is_bounded, splat(a.values[at + row]) * load(b.values[v] + at));
        lost = hn::Or(lost, cut_off(term, truncate(term * load(known.aligners[row][v])),
                                    load(known.units[row][v])));
      }
      store(lost, known.cut_off[strip]);
    }
  }
}

/// Advances the strips in which too large an E cuts nothing, and returns the others. The binades'
/// bound on the rows' lengths keeps a sum below 63 * 2^25 units.
HWY_INLINE Set add_step(const Rows& a, const Columns& b, Forecast& known, float* sums) {
  if (HWY_UNLIKELY(known.is_hopeless)) return kAllStrips;
  if (known.watched != 0) watch_terms(a, b, sums, known);
  Set doubted = 0;
  FP4LAB_UNROLLED for (Index strip = 0; strip < kStrips; ++strip) {
    doubted |= Set{!hn::AllTrue(kF32, load(known.cut_off[strip]) == splat(0))} << strip;
  }

  const float* const left = a.values;
  const float* const right[kVectors] = {b.values[0], b.values[1]};
  Lane plain[kRows * kVectors];
  FP4LAB_UNROLLED for (Lane& sum : plain) sum = splat(0);
  for (Set rest = ~known.aligned; rest != 0; rest &= rest - 1) {
    const Index at = Index{std::countr_zero(rest)} * kPanelWidth;
    FP4LAB_UNROLLED for (Index i = 0; i < kRows * kVectors; ++i) {
      plain[i] =
          hn::MulAdd(splat(left[at + i / kVectors]), load(right[i % kVectors] + at), plain[i]);
    }
  }

  Ints totals[kRows * kVectors];
  FP4LAB_UNROLLED for (Index i = 0; i < kRows * kVectors; ++i) {
    totals[i] = truncate(plain[i] * load(known.aligners[i / kVectors][i % kVectors])) +
                hn::LoadU(kI32, known.starts[i / kVectors][i % kVectors]);
  }
  for (Set rest = known.aligned; rest != 0; rest &= rest - 1) {
    const Index at = Index{std::countr_zero(rest)} * kPanelWidth;
    FP4LAB_UNROLLED for (Index i = 0; i < kRows * kVectors; ++i) {
      const Lane term = splat(left[at + i / kVectors]) * load(right[i % kVectors] + at);
      totals[i] = totals[i] + truncate(term * load(known.aligners[i / kVectors][i % kVectors]));
    }
  }

  FP4LAB_UNROLLED for (Index i = 0; i < kRows * kVectors; ++i) {
    if (HWY_UNLIKELY((doubted >> strip_of(i / kVectors, i % kVectors) & 1) != 0)) continue;
    store(hn::ConvertTo(kF32, totals[i]) * load(known.units[i / kVectors][i % kVectors]),
          sums + i * kLanes);
  }
  return doubted;
}

/// One strip's step with the true E, and every term aligned.
HWY_NOINLINE void add_step_in_full(const FactorOperands& operands, Index depth, Position at,
                                   Index step, float* sums, LaneBits* proven) {
  // An aligned product is below 3.6 * 2^25, so this many and c fit 32 bits.
  constexpr Index kBatchDepth = 16;
  const Index first = step * kNarrowStep;
  const QuadBytes exponents =
      quad_at(operands.a.exponents, operands.b.exponents, at, depth).moved(first);
  const Bytes fields = largest_fields(exponents, kNarrowStep);
  if (reaches_floor(fields)) drop_tiny_steps(exponents, kNarrowStep, sums, kCols, proven);

  const float* a = operands.a.values + row_start(at.row, depth) + first * kPanelWidth;
  const float* b = operands.b.values + row_start(at.col, depth) + first * kPanelWidth;
  Lane binades[kQuad];
  Lane aligners[kQuad];
  Ints batch[kQuad];
  WideLane totals[kQuad];
  FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
    const Lane c = load(sums + row * kCols);
    binades[row] = step_binade(c, fields, row);
    aligners[row] = aligner_of(binades[row], kKept);
    batch[row] = truncate(c * aligners[row]);
  }
  FP4LAB_ROLLED for (Index done = 0; done < kNarrowStep; done += kBatchDepth) {
    FP4LAB_ROLLED for (Index k = 0; k < kBatchDepth; ++k, a += kPanelWidth, b += kPanelWidth) {
      FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
        batch[row] = batch[row] + truncate(splat(a[row]) * load(b) * aligners[row]);
      }
    }
    FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
      totals[row] = totals[row] + widen(batch[row]);
      batch[row] = hn::Zero(kI32);
    }
  }
  FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
    store(narrow(totals[row]) * unit_of(binades[row], kKept), sums + row * kCols);
  }
}

/// Some rows of one patch's columns, with their sums side by side.
struct Band {
  float sums[kMostRows][kCols];
  LaneBits proven[kVectors][kMostRows];
  Position at;
  Index rows;
};

/// Returns how many strips it took in full.
HWY_NOINLINE Index add_band_step(const NarrowOperands& operands, Index depth, Index step,
                                 Band& band) {
  alignas(64) Columns b;
  read_columns(operands, depth, band.at.col, step, b);
  // A patch is forecast one turn early, since its loops cannot start until that is done.
  struct alignas(64) Turn : Forecast {};
  Turn turns[2];
  Index in_full = 0;
  Rows last{};
  for (Index turn = 0, row = 0; row <= band.rows; ++turn, row += kRows) {
    const Rows a = last;
    if (row < band.rows) {
      last = rows_at(operands, depth, band.at.row + row, step);
      forecast(last, b, band.sums[row], turns[turn % 2]);
    }
    if (turn == 0) continue;
    for (Set rest = add_step(a, b, turns[1 - turn % 2], band.sums[row - kRows]); rest != 0;
         rest &= rest - 1, ++in_full) {
      const Index strip = std::countr_zero(rest);
      const Index top = row - kRows + strip / kVectors * kQuad;
      const Index v = strip % kVectors;
      add_step_in_full(operands.factors, depth, {band.at.row + top, band.at.col + v * kLanes}, step,
                       band.sums[top] + v * kLanes, band.proven[v] + top);
    }
  }
  return in_full;
}

Index add_narrow_products(const NarrowOperands& operands, const SumBlock& block) {
  alignas(64) Band band;
  Index in_full = 0;
  for (Index top = 0; top < block.extent.rows; top += kMostRows) {
    for (Index col = 0; col < block.extent.cols; col += kCols) {
      band.at = {top, col};
      band.rows = std::min(kMostRows, block.extent.rows - top);
      for (Index row = 0; row < band.rows; ++row) {
        for (Index v = 0; v < kVectors; ++v) {
          const Position at = {top + row, col + v * kLanes};
          store(load_start(operands.factors, block, at, band.proven[v][row]),
                band.sums[row] + v * kLanes);
        }
      }
      for (Index step = 0; step < block.depth / kNarrowStep; ++step) {
        in_full += add_band_step(operands, block.depth, step, band);
      }
      for (Index row = 0; row < band.rows; ++row) {
        for (Index v = 0; v < kVectors; ++v) {
          store_proven(load(band.sums[row] + v * kLanes), band.proven[v][row], block,
                       {top + row, col + v * kLanes});
        }
      }
    }
  }
  return in_full * kQuad * kLanes;
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(add_narrow_products)
#endif
