// Products of FP8 and narrower floats. They have so few bits that alignment cuts hardly any, so a
// step adds most of them as a dot product of 16-bit integers, and aligns only the rest.
//
// In place of 2^E it takes the larger of c's binade and the product of the rows' binades. That is
// 2^E itself where c is the larger. Elsewhere it is too large, which changes nothing unless it cuts
// c or a term. If it may have, the step finds the true E, and aligns those again.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/simd/narrow_products.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <bit>

#include "cpu/gemm/simd/factors-inl.hpp"
#include "cpu/quantize/simd/bulk_prefetcher.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr int kKept = kNarrowAdder.fraction_bits;
/// A patch has kRows rows and kVectors vectors of columns. A strip is a quad of one vector.
constexpr Index kRows = kFactorRows;
constexpr Index kVectors = 2;
constexpr Index kCols = kVectors * kLanes;
/// The shortcut pays up to this many aligned terms, where a watch counts as kWatchCost more.
constexpr int kMostAligned = 28;
constexpr int kWatchCost = 4;
constexpr Index kQuads = kRows / kQuad;
/// The rows whose sums stay in the first-level cache from step to step.
constexpr Index kMostRows = 96;

/// A bit for each strip of a patch.
using Strips = std::uint32_t;
constexpr Strips kAllStrips = (1 << kQuads * kVectors) - 1;

/// What a step leaves of one vector of a patch, for the strips in which it may have cut too much.
struct alignas(64) Attempt {
  float units[kRows][kLanes];
  std::int32_t totals[kRows][kLanes];
};

/// One step of some rows of an operand.
struct StepRows {
  const float* values;
  const PanelStep* step;
  Index lane;
};

HWY_INLINE StepRows rows_at(const Factors& factors, const PanelStep* steps, Index depth, Index row,
                            Index step) {
  const auto panel = static_cast<Index>(static_cast<std::size_t>(row) / kPanelWidth);
  const Index lane = row & (kPanelWidth - 1);
  return {factors.values + (panel * depth + step * kNarrowStep) * kPanelWidth + lane,
          steps + panel * (depth / kNarrowStep) + step, lane};
}

/// One step of a vector of columns.
struct alignas(64) Columns {
  float grains[kNarrowStep];
  StepRows rows;
  StepBits fractional;  // where an integer is not exact
};

/// How a step of a patch takes the terms of each of its vectors.
struct alignas(64) Sorting {
  std::int16_t in_dots[kVectors][kNarrowStep];  // all ones, or 0 for an aligned term
  StepRows a;
  StepBits aligned[kVectors];
  StepBits watched[kVectors];  // those of them that too large an E may cut
  bool is_hopeless;
};

HWY_INLINE void read_columns(const StepRows& rows, Columns& b) {
  b.rows = rows;
  b.fractional = 0;
  for (Index k = 0; k < kNarrowStep; k += kLanes) {
    Lane least = splat(0x1p60F);
    FP4LAB_UNROLLED for (Index q = 0; q < kLanes / kQuad; ++q) {
      least = smaller(least, load(rows.step->grains[rows.lane / kQuad + q] + k));
    }
    store(least, b.grains + k);
    b.fractional |= mask_bits(kF32, least < splat(least_whole_grain(true))) << k;
  }
}

/// The largest of a patch's binades of c, each times the weights of its row and column.
HWY_INLINE Lane largest_height(const StepRows& a, const Columns* b, const float* sums) {
  Lane highest = splat(1);
  FP4LAB_UNROLLED for (Index v = 0; v < kVectors; ++v) {
    Lane heights = splat(0);
    FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
      const Lane weight = splat(a.step->weights[a.lane + row]);
      heights = larger_magnitude(heights, load(sums + row * kCols + v * kLanes) * weight);
    }
    highest = larger(highest, heights * load(b[v].rows.step->weights + b[v].rows.lane));
  }
  return keep_bits(hn::MaxOfLanes(kF32, highest), numeric::kExponentMask);
}

// Times the weights, each term of a k is a multiple of a power of two that is at least the product
// of the two grains, and each unit is at most 2^-25 of the largest height.
HWY_INLINE void sort_terms(const StepRows& a, const Columns* b, const float* sums, Sorting& out) {
  constexpr float kUnit = 1.0F / (1 << kKept);
  const Lane coarsest = largest_height(a, b, sums) * splat(kUnit);
  const auto* const grains = &a.step->grains[static_cast<std::size_t>(a.lane) / kQuad];
  Lane finest = splat(1);
  int work = 0;
  FP4LAB_UNROLLED for (Index v = 0; v < kVectors; ++v) {
    StepBits aligned = b[v].fractional;
    StepBits watched = 0;
    FP4LAB_UNROLLED for (Index k = 0; k < kNarrowStep; k += kLanes) {
      const Lane own = smaller(load(grains[0] + k), load(grains[kRows / kQuad - 1] + k));
      const Condition is_fractional = own < splat(least_whole_grain(false));
      const Lane grain = own * load(b[v].grains + k);
      aligned |= mask_bits(kF32, hn::Or(grain < coarsest, is_fractional)) << k;
      watched |= mask_bits(kF32, grain < splat(kUnit)) << k;
      finest = smaller(finest, grain);
    }
    FP4LAB_UNROLLED for (Index k = 0; k < kNarrowStep; k += 2 * kLanes) {
      std::uint8_t bits[8] = {};
      const StepBits in_dots = ~aligned >> k;
      std::memcpy(bits, &in_dots, sizeof in_dots);
      store_bytes(hn::VecFromMask(kI16, hn::LoadMaskBits(kI16, bits)), out.in_dots[v] + k);
    }
    out.aligned[v] = aligned;
    out.watched[v] = watched;
    work += std::popcount(aligned) + kWatchCost * std::popcount(watched);
  }
  out.a = a;
  // A finer term could underflow, and its cut would go unseen. Many are quicker all aligned.
  out.is_hopeless = !hn::AllFalse(kF32, finest < splat(0x1p-48F)) || work > kMostAligned * kVectors;
}

/// The other terms' sums, in units of 2^-25 of the product of the binades. The binades' bound on
/// the rows' lengths keeps them below 61 * 2^25, and with c and the aligned terms below 2^31.
template <bool kVnni>
HWY_INLINE void add_dots(const Sorting& sorted, const Columns* b, Ints (*dots)[kRows]) {
  constexpr Index kUnrolled = kHas32Registers ? 4 : 1;
  const std::int32_t* const left = sorted.a.step->pairs[0] + sorted.a.lane;
  const std::int32_t* const right[kVectors] = {b[0].rows.step->pairs[0] + b[0].rows.lane,
                                               b[1].rows.step->pairs[0] + b[1].rows.lane};
  FP4LAB_UNROLLED for (Index i = 0; i < kRows * kVectors; ++i) {
    dots[i / kRows][i % kRows] = hn::Zero(kI32);
  }
  FP4LAB_ROLLED for (Index first = 0; first < kNarrowStep / 2; first += kUnrolled) {
    FP4LAB_UNROLLED for (Index i = 0; i < kUnrolled; ++i) {
      const Index pair = first + i;
      Shorts columns[kVectors];
      FP4LAB_UNROLLED for (Index v = 0; v < kVectors; ++v) {
        columns[v] = hn::And(load_bytes(kI16, right[v] + pair * kPanelWidth),
                             splat_word(sorted.in_dots[v] + 2 * pair));
      }
      FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
        const Shorts own = splat_word(left + pair * kPanelWidth + row);
        FP4LAB_UNROLLED for (Index v = 0; v < kVectors; ++v) {
          dots[v][row] = kVnni ? add_short_pairs(dots[v][row], own, columns[v])
                               : dots[v][row] + multiply_short_pairs(own, columns[v]);
        }
      }
    }
  }
}

/// Not zero if `value` is not `whole` units.
HWY_INLINE Lane cut_off(Lane value, Ints whole, Lane unit) {
  return hn::NegMulAdd(hn::ConvertTo(kF32, whole), unit, value);
}

/// Adds c and the aligned terms to the dot products of vector v. It advances the quads in which too
/// large an E cuts nothing, and returns the others.
HWY_INLINE Strips finish_vector(const Sorting& sorted, const StepRows& b, Index v, Ints* totals,
                                float* sums, Attempt& attempt) {
  const float* const left = sorted.a.values;
  const float* const left_binades = sorted.a.step->binades + sorted.a.lane;
  const Lane right_binades = load(b.step->binades + b.lane);
  Lane aligners[kRows];
  auto& units = attempt.units;
  Lane lost[kQuads];
  FP4LAB_UNROLLED for (Lane& bits : lost) bits = splat(0);
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
    const Lane c = load(sums + row * kCols);
    const Lane bound = splat(left_binades[row]) * right_binades;
    const Lane binade = larger(keep_bits(c, numeric::kExponentMask), bound);
    const Lane unit = unit_of(binade, kKept);
    aligners[row] = aligner_of(binade, kKept);
    const Ints start = truncate(c * aligners[row]);
    totals[row] = shifted_down(totals[row], hn::ShiftRight<23>(bits(binade) - bits(bound))) + start;
    lost[row / kQuad] = hn::Or(lost[row / kQuad], cut_off(c, start, unit));
    store(unit, units[row]);
  }
  keep_in_memory(units);

  for (StepBits rest = sorted.aligned[v]; rest != 0; rest &= rest - 1) {
    const int k = std::countr_zero(rest);
    const float* const own = left + k * kPanelWidth;
    const Lane right = load(b.values + k * kPanelWidth);
    FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
      totals[row] = totals[row] + truncate(splat(own[row]) * right * aligners[row]);
    }
    if (HWY_LIKELY((sorted.watched[v] >> k & 1) == 0)) continue;
    keep_in_memory(units);
    FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
      const Condition is_bounded =
          hn::Abs(load(sums + row * kCols)) < splat(left_binades[row]) * right_binades;
      const Lane term = hn::IfThenElseZero(is_bounded, splat(own[row]) * right);
      lost[row / kQuad] = hn::Or(lost[row / kQuad],
                                 cut_off(term, truncate(term * aligners[row]), load(units[row])));
    }
  }

  Strips doubted = 0;
  FP4LAB_UNROLLED for (Index q = 0; q < kQuads; ++q) {
    if (HWY_UNLIKELY(!hn::AllTrue(kF32, lost[q] == splat(0)))) {
      doubted |= 1U << q;
      FP4LAB_UNROLLED for (Index i = 0; i < kQuad; ++i) {
        store_bytes(totals[q * kQuad + i], attempt.totals[q * kQuad + i]);
      }
      continue;
    }
    FP4LAB_UNROLLED for (Index i = 0; i < kQuad; ++i) {
      const Index row = q * kQuad + i;
      store(hn::ConvertTo(kF32, totals[row]) * load(units[row]), sums + row * kCols);
    }
  }
  return doubted;
}

/// Returns the strips that need the true E.
template <bool kVnni>
HWY_INLINE Strips add_step(const Sorting& sorted, const Columns* b, float* sums,
                           Attempt* attempts) {
  if (HWY_UNLIKELY(sorted.is_hopeless)) return kAllStrips;
  Ints dots[kVectors][kRows];
  add_dots<kVnni>(sorted, b, dots);
  const Strips first = finish_vector(sorted, b[0].rows, 0, dots[0], sums, attempts[0]);
  return first | finish_vector(sorted, b[1].rows, 1, dots[1], sums + kLanes, attempts[1]) << kQuads;
}

/// One step of a strip.
struct StripStep {
  const float* a;
  const float* b;
  QuadBytes exponents;
  float* sums;
  LaneBits* proven;
  const Attempt* attempt;  // or null, if the step was hopeless
  Index row;               // in the attempt
  StepBits watched;
};

HWY_INLINE void align_starts(const StripStep& at, const Lane* aligners, Ints* totals) {
  FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
    totals[row] = truncate(load(at.sums + row * kCols) * aligners[row]);
  }
}

HWY_INLINE void add_aligned(const StripStep& at, StepBits terms, const Lane* aligners,
                            Ints* totals) {
  for (; terms != 0; terms &= terms - 1) {
    const Index first = std::countr_zero(terms) * kPanelWidth;
    FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
      totals[row] =
          totals[row] + truncate(splat(at.a[first + row]) * load(at.b + first) * aligners[row]);
    }
  }
}

/// An attempt's sum without c and the watched terms, in the units of `aligners`. The true E cuts
/// the other terms as the attempt did. Where the units' ratio saturates, there are none.
HWY_INLINE void read_sure_terms(const StripStep& at, const Lane* aligners, WideLane* sums) {
  const auto* const units = &at.attempt->units[at.row];
  Lane too_small[kQuad];
  Ints doubted[kQuad];
  FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
    too_small[row] = aligner_of(load(units[row]), 0);
  }
  align_starts(at, too_small, doubted);
  add_aligned(at, at.watched, too_small, doubted);
  FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
    const Ints sure = load_bytes(kI32, at.attempt->totals[at.row + row]) - doubted[row];
    sums[row] = widen(sure) * widen(load(units[row]) * aligners[row]);
  }
}

HWY_NOINLINE void add_with_true_exponent(const StripStep& at) {
  // An aligned product is below 3.6 * 2^25, so this many and c fit 32 bits.
  constexpr int kBatchDepth = 16;
  const Bytes fields = largest_fields(at.exponents, kNarrowStep);
  if (reaches_floor(fields)) {
    drop_tiny_steps(at.exponents, kNarrowStep, fields, at.sums, kCols, at.proven);
  }
  Lane binades[kQuad];
  Lane aligners[kQuad];
  FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
    binades[row] = step_binade(load(at.sums + row * kCols), fields, row);
    aligners[row] = aligner_of(binades[row], kKept);
  }
  WideLane totals[kQuad];
  if (at.attempt != nullptr) read_sure_terms(at, aligners, totals);

  Ints batch[kQuad];
  align_starts(at, aligners, batch);
  StepBits rest = at.attempt != nullptr ? at.watched : ~StepBits{0};
  do {
    const StepBits terms = std::popcount(rest) > kBatchDepth ? rest % (1U << kBatchDepth) : rest;
    add_aligned(at, terms, aligners, batch);
    FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
      totals[row] = totals[row] + widen(batch[row]);
      batch[row] = hn::Zero(kI32);
    }
    rest ^= terms;
  } while (rest != 0);
  FP4LAB_UNROLLED for (Index row = 0; row < kQuad; ++row) {
    store(narrow(totals[row]) * unit_of(binades[row], kKept), at.sums + row * kCols);
  }
}

/// Some rows of one patch's columns, with their sums side by side.
struct Band {
  float sums[kMostRows][kCols];
  LaneBits proven[kVectors][kMostRows];
  Position at;
  Index rows;
};

/// Returns how many strips needed the true E.
template <bool kVnni>
HWY_NOINLINE Index add_band_step(const NarrowOperands& operands, Index depth, Index step,
                                 Band& band, BulkPrefetcher& ahead) {
  Columns b[kVectors];
  for (Index v = 0; v < kVectors; ++v) {
    read_columns(rows_at(operands.factors.b, operands.b, depth, band.at.col + v * kLanes, step),
                 b[v]);
  }
  // A patch is sorted one turn early, since its sums cannot start until that is done.
  Sorting turns[2];
  Sorting* sorted = &turns[0];
  Sorting* next = &turns[1];
  Attempt attempts[kVectors];
  Index mended = 0;
  for (Index row = -kRows; row < band.rows; row += kRows, std::swap(sorted, next)) {
    if (const Index below = row + kRows; below < band.rows) {
      sort_terms(rows_at(operands.factors.a, operands.a, depth, band.at.row + below, step), b,
                 band.sums[below], *next);
    }
    if (row < 0) continue;
    ahead.step();
    for (Strips rest = add_step<kVnni>(*sorted, b, band.sums[row], attempts); rest != 0;
         rest &= rest - 1, ++mended) {
      const Index strip = std::countr_zero(rest);
      const Index top = strip % kQuads * kQuad;
      const Index v = strip / kQuads;
      const QuadBytes exponents =
          quad_at(operands.factors.a.exponents, operands.factors.b.exponents,
                  {band.at.row + row + top, band.at.col + v * kLanes}, depth);
      add_with_true_exponent({.a = sorted->a.values + top,
                              .b = b[v].rows.values,
                              .exponents = exponents.moved(step * kNarrowStep),
                              .sums = band.sums[row + top] + v * kLanes,
                              .proven = band.proven[v] + row + top,
                              .attempt = sorted->is_hopeless ? nullptr : &attempts[v],
                              .row = top,
                              .watched = sorted->watched[v]});
    }
  }
  return mended;
}

Index add_narrow_products(const NarrowOperands& operands, const SumBlock& block) {
  // NOLINTNEXTLINE(misc-redundant-expression): the two are one on a target without VNNI.
  const auto add = operands.uses_vnni ? add_band_step<kMayHaveVnni> : add_band_step<false>;
  alignas(64) Band band;
  Index mended = 0;
  for (Index top = 0; top < block.extent.rows; top += kMostRows) {
    for (Index col = 0; col < block.extent.cols; col += kCols) {
      band.at = {top, col};
      band.rows = std::min(kMostRows, block.extent.rows - top);
      for (Index v = 0; v < kVectors; ++v) {
        load_starts(operands.factors, block, {top, col + v * kLanes},
                    {band.sums[0] + v * kLanes, kCols, band.rows, band.proven[v]});
      }
      const Index steps = block.depth / kNarrowStep;
      const Index later = col + kCols < block.extent.cols ? band.rows : 0;
      BulkPrefetcher ahead({reinterpret_cast<const std::byte*>(sums_at(block, {top, col + kCols})),
                            later, 4 * kCols, 4 * block.pitch},
                           steps * band.rows / kRows);
      for (Index step = 0; step < steps; ++step) {
        mended += add(operands, block.depth, step, band, ahead);
      }
      for (Index v = 0; v < kVectors; ++v) {
        store_sums({band.sums[0] + v * kLanes, kCols, band.rows, band.proven[v]}, block,
                   {top, col + v * kLanes});
      }
    }
  }
  return mended * kQuad * kLanes;
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(add_narrow_products)
#endif
