// Terms that are single products, each aligned and added by one multiply-add of doubles.
//
// The sum starts from a positive number whose last place is the step's unit, and arithmetic rounds
// toward zero, so adding a product p adds the floor of p in units. Cutting p toward zero is that
// floor plus 1 if p is negative, unless p is whole. So b is stretched by 1 + 2^-30, which leaves no
// product whole, and moves none past a whole number: p is below 2^27 and has at most 24 bits. A
// zero is replaced by a positive speck. The signs alone then say how many units to add.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/simd/factors-inl.hpp"
#include "numeric/float_mode.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr Index kRows = kFactorRows;
constexpr Index kQuads = kRows / kQuad;
constexpr Index kLoweredStep = 16;
constexpr Index kUnrolled = 4;

/// The factors of kRows rows and one vector of columns, from some k on.
struct Cursor {
  const double* a;
  const double* b;
  QuadBytes exponents;
  QuadBytes signs;

  [[nodiscard]] HWY_INLINE Cursor moved(Index depth) const {
    return {a + depth * kPanelWidth, b + depth * kPanelWidth, exponents.moved(depth),
            signs.moved(depth / 4)};
  }
};

HWY_INLINE Cursor cursor_at(const WideOperands& operands, Position at, Index depth) {
  return {operands.a.values + row_start(at.row, depth),
          operands.b.values + row_start(at.col, depth),
          quad_at(operands.factors.a.exponents, operands.factors.b.exponents, at, depth),
          quad_at(operands.a.signs, operands.b.signs, at, depth / 4)};
}

struct Patch {
  float sums[kRows][kLanes];
  /// Of the next step's terms. They are found during the step before, where a port has room.
  std::uint8_t fields[kQuads][4 * kLanes];
  LaneBits proven[kRows];
};

HWY_INLINE void count_negative_terms(QuadBytes signs, Index depth, Bytes* counts) {
  static constexpr ByteTable kOnes = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
  FP4LAB_UNROLLED for (Index q = 0; q < kQuads; ++q) counts[q] = hn::Zero(kU8);
  FP4LAB_ROLLED for (Index i = 0; i < depth / 4; i += 4) {
    FP4LAB_UNROLLED for (Index j = 0; j < 4 * kQuads; ++j) {
      const QuadBytes own = signs.moved(i + j / kQuads, j % kQuads * kQuad);
      counts[j % kQuads] =
          counts[j % kQuads] +
          hn::TableLookupBytes(load_table(kOnes), hn::Xor(own.of_a(0), own.of_b(0)));
    }
  }
}

/// Doubles whose last place is the unit, and whose low bits hold `units`.
template <bool kLong>
HWY_INLINE WideLane start_from(Ints units, Lane binade, int fraction_bits) {
  const int rebias = (1023 - 127 + 52 - fraction_bits) << 20;
  Ints high = hn::ShiftRight<3>(bits(binade)) + hn::Set(kI32, rebias | 1 << 19);
  if constexpr (kLong) high = high + hn::ShiftRight<31>(units);
  interleave(kI32, units, high);
  return {hn::BitCast(kWide, units), hn::BitCast(kWide, high)};
}

/// The units that the doubles now hold, cut to FP32.
template <bool kLong>
HWY_INLINE Lane units_in(WideLane total) {
  const auto lower = hn::BitCast(kU64, total.lower);
  const auto upper = hn::BitCast(kU64, total.upper);
  const Ints low = low_words(lower, upper);
  if constexpr (!kLong) return hn::ConvertTo(kF32, low);
  const Ints high = low_words(hn::ShiftRight<16>(lower), hn::ShiftRight<16>(upper));
  return hn::MulAdd(hn::ConvertTo(kF32, high), splat(0x1p16F),
                    hn::ConvertTo(kF32, hn::And(low, splat_bits(0xFFFF))));
}

/// One fused add on each row. Unless kLong, its sum fits 32 bits.
template <bool kLong>
HWY_INLINE void step(const Cursor& at, QuadBytes next, Index depth, const numeric::Adder& adder,
                     Patch& patch) {
  const int kept = adder.fraction_bits;
  FP4LAB_UNROLLED for (Index q = 0; q < kQuads; ++q) {
    const Bytes fields = load_bytes(kU8, patch.fields[q]);
    if (HWY_UNLIKELY(reaches_floor(fields))) {
      drop_tiny_steps(at.exponents.moved(0, q * kQuad), depth, fields, patch.sums[q * kQuad],
                      kLanes, patch.proven + q * kQuad);
    }
  }
  Bytes counts[kQuads];
  count_negative_terms(at.signs, depth, counts);

  WideLane totals[kRows];
  float units[kRows][kLanes];
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
    const Lane c = load(patch.sums[row]);
    const Lane binade = step_binade(c, load_bytes(kU8, patch.fields[row / kQuad]), row % kQuad);
    const Ints start =
        truncate(c * aligner_of(binade, kept)) + byte_of_row(counts[row / kQuad], row % kQuad);
    totals[row] = start_from<kLong>(start, binade, kept);
    store(unit_of(binade, kept), units[row]);
  }

  Bytes fields[kQuads];
  FP4LAB_UNROLLED for (Bytes& field : fields) field = hn::Set(kU8, kFloorField);
  FP4LAB_ROLLED for (Index first = 0; first < depth; first += kUnrolled) {
    FP4LAB_UNROLLED for (Index i = 0; i < kUnrolled; ++i) {
      const Index k = first + i;
      const Wide lower = hn::LoadU(kWide, at.b + k * kPanelWidth);
      const Wide upper = hn::LoadU(kWide, at.b + k * kPanelWidth + kLanes / 2);
      FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
        const Wide a = hn::Set(kWide, at.a[k * kPanelWidth + row]);
        totals[row] = {hn::MulAdd(a, lower, totals[row].lower),
                       hn::MulAdd(a, upper, totals[row].upper)};
      }
      FP4LAB_UNROLLED for (Index q = 0; q < kQuads; ++q) {
        fields[q] = hn::Max(fields[q], term_fields(next.moved(0, q * kQuad), k));
      }
    }
  }

  FP4LAB_UNROLLED for (Index q = 0; q < kQuads; ++q) store_bytes(fields[q], patch.fields[q]);
  FP4LAB_UNROLLED for (Index row = 0; row < kRows; ++row) {
    store(units_in<kLong>(totals[row]) * load(units[row]), patch.sums[row]);
  }
  if (adder.result_bits == 23) return;
  FP4LAB_UNROLLED for (float* sums : patch.sums) {
    store(keep_bits(load(sums), ~0U << (23 - adder.result_bits)), sums);
  }
}

/// The steps of `depth` values of K. `after` is where the step that follows them starts.
template <bool kLong>
HWY_NOINLINE void add_steps(const FactorOperands& operands, const Cursor& start, Index depth,
                            const QuadBytes& after, Patch& patch) {
  Cursor at = start;
  const Index step_depth = operands.step_depth;
  const numeric::Adder adder = operands.adder;
  for (; depth > 0; depth -= step_depth, at = at.moved(step_depth)) {
    step<kLong>(at, depth > step_depth ? at.exponents.moved(step_depth) : after, step_depth, adder,
                patch);
  }
}

HWY_NOINLINE void add_to_nearest(const float* addends, Index count, Patch& patch) {
  const numeric::DefaultFloatMode nearest;
  for (Index i = 0; i < count; ++i) {
    for (float* sums : patch.sums) {
      store(load(sums) + load(addends), sums);
      addends += kLanes;
    }
  }
}

using StepAdder = decltype(&add_steps<false>);

HWY_INLINE void add_lowered_steps(StepAdder add, const FactorOperands& operands, const Cursor& at,
                                  Index depth, QuadBytes after, Patch& patch) {
  constexpr Index kPair = 2 * kLoweredStep;
  float start[kRows][kLanes];
  float pairs[kMostFactors / kPair][kRows][kLanes];
  std::memcpy(start, patch.sums, sizeof start);
  for (Index k = 0; k < depth; k += kPair) {
    std::memset(patch.sums, 0, sizeof start);
    add(operands, at.moved(k), kPair, k + kPair < depth ? at.exponents.moved(k + kPair) : after,
        patch);
    std::memcpy(pairs[k / kPair], patch.sums, sizeof start);
  }
  std::memcpy(patch.sums, start, sizeof start);
  add_to_nearest(pairs[0][0], depth / kPair, patch);
}

void add_product_terms(const WideOperands& operands, const SumBlock& block) {
  const FactorOperands& factors = operands.factors;
  // In units of 2^E, c is below 2, and a term is below twice its significand in a.
  const bool fits_word =
      2 * operands.significands + 2.01F < numeric::power_of_two(31 - factors.adder.fraction_bits);
  const StepAdder add = fits_word ? add_steps<false> : add_steps<true>;
  alignas(64) Patch patch;
  const WorkingSums own = {patch.sums[0], kLanes, kRows, patch.proven};
  for (Index col = 0; col < block.extent.cols; col += kLanes) {
    Cursor at = cursor_at(operands, {0, col}, block.depth);
    for (Index q = 0; q < kQuads; ++q) {
      store_bytes(largest_fields(at.exponents.moved(0, q * kQuad), factors.step_depth),
                  patch.fields[q]);
    }
    for (Index top = 0; top < block.extent.rows; top += kRows) {
      const Index below = top + kRows < block.extent.rows ? top + kRows : 0;
      const Cursor next = cursor_at(operands, {below, col}, block.depth);
      load_starts(factors, block, {top, col}, own);
      // The sums of the patch beside this one, and of the one below.
      for (Index row = top; row < top + kRows; ++row) {
        const auto* const sums = reinterpret_cast<const std::byte*>(sums_at(block, {row, col}));
        prefetch_beyond<2>(sums, 4 * kLanes);
        prefetch_beyond(sums, 4 * kRows * block.pitch);
      }
      if (operands.lowered) {
        add_lowered_steps(add, factors, at, block.depth, next.exponents, patch);
      } else {
        add(factors, at, block.depth, next.exponents, patch);
      }
      store_sums(own, block, {top, col});
      at = next;
    }
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(add_product_terms)
#endif
