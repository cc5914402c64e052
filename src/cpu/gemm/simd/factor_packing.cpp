// From stored codes to the panels of factors.hpp. Each lane is one row.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/simd/factor_packing.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/gemm/simd/factors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

/// Stores a byte of each lane in the layout of panel_bytes.
HWY_INLINE void store_row_bytes(Ints bytes, bool is_b, Index lane, std::uint8_t* out) {
  static constexpr ByteTable kCopies = {0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12};
  if (is_b) {
    store_bytes(hn::TableLookupBytes(hn::BitCast(kU8, bytes), load_table(kCopies)), out + 4 * lane);
  } else {
    store_bytes(hn::DemoteTo(hn::Rebind<std::uint8_t, Floats>(), bytes), out + lane);
  }
}

/// Decodes magnitudes as if the lowest binade were normal, and then corrects that binade.
struct FloatDecoder {
  Ints mask;
  Ints places;
  Ints bias;
  Lane implicit_one;

  HWY_INLINE explicit FloatDecoder(const numeric::Format& format)
      : mask(splat_bits(numeric::magnitude_mask(format))),
        places(hn::Set(kI32, 23 - format.mantissa_bits)),
        bias(hn::Set(kI32, (format.min_exponent + 126) << 23)),
        implicit_one(splat(format.min_exponent > -126 ? numeric::min_normal(format) : 0)) {}

  [[nodiscard]] HWY_INLINE Ints value_bits(Ints magnitude) const {
    const Ints normal = (magnitude << places) + bias;
    return hn::Min(normal, bits(hn::MulSub(floats(normal), splat(2), implicit_one)));
  }
};

HWY_INLINE LaneBits pack_lanes(const StoredFactors& in, Index lane, float* values,
                               std::uint8_t* exponents) {
  // With these, a's byte less b's is the sum of the exponents plus 127.
  constexpr int kOffsetInA = 191;
  constexpr int kOffsetInB = 64;
  const FloatDecoder decoder(in.format);
  const Ints sign_places = hn::Set(kI32, 31 - numeric::magnitude_bits(in.format));
  const Ints sign_bit = splat_bits(in.format.is_signed ? numeric::kSignBit : 0);
  const Ints code_bits = hn::Set(kI32, static_cast<int>(in.code_bits));
  const Index codes_in_word = 32 / in.code_bits;
  const Ints highest = hn::Set(kI32, kHighestFactorExponent);

  Ints words[4];
  Ints largest_code = hn::Zero(kI32);
  Ints largest_exponent = hn::Zero(kI32);
  Lane scale = splat(1);
  Ints offset = hn::Zero(kI32);
  const float* scales = in.scales + lane;
  for (Index word = 0, k = 0; k < in.depth; ++word) {
    if (word % 4 == 0) load_transposed(in.codes + lane * in.pitch + 4 * word, in.pitch, words);
    if ((k & (in.scale_depth - 1)) == 0) {
      scale = load(scales);
      scales += kPanelWidth;
      offset = hn::ShiftRight<23>(magnitude_bits(scale)) - hn::Set(kI32, 2 * 127);
      largest_code = hn::Max(
          largest_code,
          hn::IfThenZeroElse(hn::RebindMask(kI32, hn::Eq(scale, scale)), splat_bits(1U << 16)));
    }
    Ints code = words[word % 4];
    FP4LAB_ROLLED for (const Index end = k + codes_in_word; k < end;
                       ++k, code = code >> code_bits) {
      const Ints magnitude = hn::And(code, decoder.mask);
      const Ints element = decoder.value_bits(magnitude);
      const Ints exponent =
          hn::Max(hn::ShiftRight<23>(element), hn::Set(kI32, in.min_exponent + 127)) + offset;
      const auto is_live = magnitude > hn::Zero(kI32);
      const auto is_kept = hn::AndNot(exponent > highest, is_live);
      largest_code = hn::Max(largest_code, magnitude);
      largest_exponent = hn::Max(largest_exponent, hn::IfThenElseZero(is_live, exponent));

      const Index at =
          in.lowered ? (k & ~31) + numeric::lowered_place(static_cast<int>(k & 31)) : k;
      const Ints value = hn::OrAnd(bits(floats(element) * scale), code << sign_places, sign_bit);
      store(floats(hn::IfThenElseZero(is_kept, value)), values + at * kPanelWidth + lane);
      const Ints byte = in.is_b ? hn::IfThenElse(is_kept, hn::Set(kI32, kOffsetInB) - exponent,
                                                 hn::Set(kI32, 255))
                                : hn::IfThenElseZero(is_kept, exponent + hn::Set(kI32, kOffsetInA));
      store_row_bytes(byte, in.is_b, lane, exponents + at * panel_bytes(in.is_b));
    }
  }
  const auto is_unfit =
      hn::Or(largest_code > splat_bits(numeric::max_code(in.format)), largest_exponent > highest);
  return mask_bits(kI32, hn::Not(is_unfit));
}

LaneBits pack_factors(const StoredFactors& given, float* values, std::uint8_t* exponents) {
  const StoredFactors in = given;
  LaneBits fit = 0;
  for (Index lane = 0; lane < kPanelWidth; lane += kLanes) {
    fit |= pack_lanes(in, lane, values, exponents) << lane;
  }
  return fit;
}

/// Lanes 0, 1, 4, 5 and so on, and then the others: the order in which interleaving leaves them.
HWY_INLINE Lane in_pairs(Lane value) {
  const auto pairs = hn::BitCast(kU64, value);
  return hn::BitCast(kF32, hn::ConcatLowerLower(kU64, hn::ConcatOdd(kU64, pairs, pairs),
                                                hn::ConcatEven(kU64, pairs, pairs)));
}

// products.cpp says why b is stretched, and why no value is left at zero.
float widen_factors(const float* values, Index depth, Index step_depth, bool is_b, double* wide,
                    std::uint8_t* signs) {
  const Wide stretch = hn::Set(kWide, is_b ? 1 + 0x1p-30 : 1);
  const Wide speck = hn::Set(kWide, 0x1p-400);
  Lane most = splat(0);
  for (Index lane = 0; lane < kPanelWidth; lane += kLanes) {
    for (Index step = 0; step < depth; step += step_depth) {
      Lane significands = splat(0);
      FP4LAB_ROLLED for (Index first = step; first < step + step_depth; first += 4) {
        Ints negative = hn::Zero(kI32);
        for (Index k = first; k < first + 4; ++k) {
          const Lane value = load(values + k * kPanelWidth + lane);
          const WideLane both = widen(is_b ? in_pairs(value) : value);
          double* const out = wide + k * kPanelWidth + lane;
          hn::StoreU(hn::MulAdd(both.lower, stretch, speck), kWide, out);
          hn::StoreU(hn::MulAdd(both.upper, stretch, speck), kWide, out + kLanes / 2);
          negative = negative + negative - hn::ShiftRight<31>(bits(value));
          // A small scale can make an element subnormal in FP32, which hides its significand.
          const Lane normal = value * splat(0x1p32F);
          significands = significands + hn::Or(keep_bits(normal, numeric::kMantissaMask), splat(1));
        }
        store_row_bytes(negative, is_b, lane, signs + first / 4 * panel_bytes(is_b));
      }
      most = larger(most, significands);
    }
  }
  return hn::GetLane(hn::MaxOfLanes(kF32, most));
}

/// The value of a magnitude's lowest bit. For a power of two it may be as little as half of that.
HWY_INLINE Lane lowest_bit(Lane size) {
  return size - hn::And(size, add_to_bits(size, -1));
}

HWY_INLINE void pack_step(const float* values, Lane least_binade, bool is_b, Index lane,
                          PanelStep& out) {
  Lane squares[2] = {splat(0), splat(0)};
  Lane top = splat(0);
  for (Index k = 0; k < kNarrowStep; ++k) {
    const Lane value = load(values + k * kPanelWidth);
    squares[k % 2] = hn::MulAdd(value, value, squares[k % 2]);
    top = larger(top, hn::Abs(value));
  }
  const Condition is_live = top > splat(0);
  const Lane by_length = hn::Sqrt(squares[0] + squares[1]) * splat(2.001F / 7.8F);
  const Lane by_format = larger(hn::IfThenElseZero(is_live, least_binade), splat(0x1p-50F));
  const Lane binade = keep_bits(larger(larger(top, by_length), by_format), numeric::kExponentMask);
  const Lane weight = hn::IfThenElseZero(is_live, aligner_of(binade, 0));
  store(binade, out.binades + lane);
  store(weight, out.weights + lane);

  const Lane to_whole = weight * splat(1 / least_whole_grain(is_b));
  FP4LAB_ROLLED for (Index first = 0; first < kNarrowStep; first += 4) {
    Ints grains[4];
    Ints wholes[4];
    FP4LAB_UNROLLED for (Index i = 0; i < 4; ++i) {
      const Lane value = load(values + (first + i) * kPanelWidth);
      const Lane size = hn::Abs(value);
      grains[i] = bits(pick(size > splat(0), lowest_bit(size) * weight, splat(0x1p60F)));
      wholes[i] = truncate(value * to_whole);
    }
    FP4LAB_UNROLLED for (Index i = 0; i < 4; i += 2) {
      store_bytes(hn::OrAnd(hn::ShiftLeft<16>(wholes[i + 1]), wholes[i], splat_bits(0xFFFF)),
                  out.pairs[(first + i) / 2] + lane);
    }
    transpose_fours(grains);
    float least[kLanes];
    store(floats(hn::Min(hn::Min(grains[0], grains[1]), hn::Min(grains[2], grains[3]))), least);
    for (Index i = 0; i < kLanes; i += 4) {
      std::memcpy(&out.grains[(lane + i) / 4][first], least + i, 4 * sizeof(float));
    }
  }
}

void pack_steps(const StoredFactors& in, const float* values, PanelStep* steps) {
  const Lane min_normal = splat(numeric::power_of_two(in.min_exponent));
  for (Index step = 0; step < in.depth / kNarrowStep; ++step) {
    for (Index lane = 0; lane < kPanelWidth; lane += kLanes) {
      pack_step(values + step * kNarrowStep * kPanelWidth + lane,
                load(in.scales + step * kPanelWidth + lane) * min_normal, in.is_b, lane,
                steps[step]);
    }
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(pack_factors)
FP4LAB_DISPATCH(widen_factors)
FP4LAB_DISPATCH(pack_steps)
#endif
