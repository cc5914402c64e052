// The rules that search for a scale, for E2M1 with a block in each lane.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/search.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>

#include "cpu/quantize/simd/pairs-inl.hpp"
#include "cpu/quantize/simd/panels.hpp"
#include "cpu/quantize/simd/scale_rules-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

/// The definition sums this many errors in FP32, and those sums in FP64.
constexpr Index kCell = 16;
constexpr Index kWidest = 2 * kCell;
constexpr int kMostCandidates = 34;
/// Times a number from 1 up, this has E2M1's step at that number as its last place.
constexpr float kRounder = 0x1p22F;

/// A vector of blocks.
struct Blocks {
  HWY_INLINE Blocks(Lane maxima, Index values) : amax(maxima), width(values) {}

  Lane magnitudes[kWidest];
  Lane amax;
  Index width;
};

// The definition: numeric::trial_error, which no sign changes.

struct CellSums {
  Lane cells[2];
};

HWY_INLINE CellSums exact_errors(const Arithmetic& with, const TensorScale& tensor_scale,
                                 const Blocks& blocks, Lane scale) {
  const Lane factor = element_factor(with, scale, tensor_scale);
  const Lane step = decode_factor(with, with.decoder, scale, tensor_scale);
  const Lane weight = error_weight(with, blocks.amax);
  const bool from_amax = numeric::trials_decode_from_amax(with);
  const bool squares = with.rule != ScaleRule::four_over_six_mae;
  CellSums sums = {{splat(0), splat(0)}};
  for (Index first = 0; first < blocks.width; first += kCell) {
    Lane sum = splat(0);
    FP4LAB_ROLLED for (Index i = first; i < first + kCell; ++i) {
      const Lane value = blocks.magnitudes[i];
      const Lane scaled = smaller(with.divides ? value / factor : value * factor, splat(6));
      const Lane addend = larger(keep_bits(scaled, kExponentMask), splat(1)) * splat(kRounder);
      const Lane element = (scaled + addend) - addend;
      const Lane decoded =
          from_amax ? ((element * scale) * tensor_scale.amax) / splat(with.range) : element * step;
      const Lane error = (decoded - value) * weight;
      sum = sum + (squares ? error * error : hn::Abs(error));
    }
    sums.cells[first / kCell] = sum;
  }
  return sums;
}

HWY_INLINE Condition is_less(const CellSums& a, const CellSums& b, Index width) {
  if (width == kCell) return a.cells[0] < b.cells[0];
  float cells[4][kLanes];
  for (Index i = 0; i < 4; ++i) store((i < 2 ? a : b).cells[i % 2], cells[i]);
  float less[kLanes];
  for (Index i = 0; i < kLanes; ++i) {
    less[i] = double{cells[0][i]} + cells[1][i] < double{cells[2][i]} + cells[3][i] ? 1 : 0;
  }
  return load(less) > splat(0);
}

/// The first scale of least error, among those whose place has its bit set in `places`.
HWY_NOINLINE void search_exactly(const Arithmetic& with, const TensorScale& tensor_scale,
                                 const Blocks& blocks, std::uint64_t places, float* scales) {
  CellSums least = {{splat(0), splat(0)}};
  Lane best = splat(0);
  for (std::uint64_t rest = places; rest != 0; rest &= rest - 1) {
    const auto place = static_cast<int>(hwy::Num0BitsBelowLS1Bit_Nonzero64(rest));
    const Lane scale = candidate_scale(with, blocks.amax, tensor_scale, place);
    const CellSums sums = exact_errors(with, tensor_scale, blocks, scale);
    const Condition wins =
        rest == places ? hn::FirstN(kF32, kLanes) : is_less(sums, least, blocks.width);
    best = pick(wins, scale, best);
    for (Index i = 0; i < 2; ++i) least.cells[i] = pick(wins, sums.cells[i], least.cells[i]);
  }
  store(best, scales);
}

// The screen for `best`.
//
// Let y be a block's magnitudes times the tensor's S, D(s) the Euclidean distance from y to the
// nearest multiples of s by E2M1 values, and u = 2^-24. While nothing leaves FP32's normal range,
// the definition's p and its decoded value are each within 6u of their ideals, relatively. The
// wrong side of a tie adds twice p's error, and a decoded value is at most 2y, so each error is
// within 25uy of its ideal. Squaring and summing move the root by 9u D(s), and D(s) <= |y|. So the
// definition's root is within 34u |y| of D(s), in these units. The screen's is within 22u |y|, by
// the same steps. Hence a scale can neither win nor tie if its root exceeds another's by 128u |y|.
constexpr float kMargin = 0x1p-17F;

/// Whether S, T and A / N agree as the proof needs, far from the ends of FP32's range.
HWY_INLINE bool suits_screen(const Arithmetic& with, const numeric::TensorScale& tensor_scale) {
  const double encode = tensor_scale.encode;
  const auto inverts = [&](double decode) { return std::abs(encode * decode - 1) <= 0x1.4p-23; };
  return with.rule == ScaleRule::best &&
         numeric::search_bits(with) == with.scale.format.mantissa_bits && encode >= 0x1p-60 &&
         encode <= 0x1p60 && inverts(tensor_scale.decode) &&
         (with.decoder != Decoder::amax ||
          inverts(double{tensor_scale.amax} * with.range_reciprocal));
}

class Screen {
 public:
  HWY_INLINE Screen(const Arithmetic& with, const TensorScale& tensor_scale, const Blocks& blocks)
      : with_(with),
        width_(blocks.width),
        reach_(1 << numeric::search_bits(with)),
        is_zero_(blocks.amax == splat(0)),
        peak_(blocks.amax * tensor_scale.encode),
        best_(candidate_scale(with, blocks.amax, tensor_scale, 0)),
        centre_(pick(is_zero_, splat(1), best_)),
        least_(splat(HUGE_VALF)),
        second_(least_) {
    FP4LAB_ROLLED for (Index first = 0; first < width_; first += kCell) {
      FP4LAB_UNROLLED for (Index i = first; i < first + kCell; ++i) {
        values_[i] = blocks.magnitudes[i] * tensor_scale.encode;
        coarse_[i] = keep_bits(values_[i], 0xFFFF0000U);
      }
    }
  }

  /// Whether the proof holds for every block, and its candidates are all the normal scales from
  /// half to twice the first. A block of zeros keeps its first scale anyway.
  [[nodiscard]] HWY_INLINE bool applies() const {
    const Lane lowest = splat(std::max(2 * with_.scale.min_normal, 0x1p-40F));
    const Condition in_range = hn::And(hn::And(centre_ >= lowest, centre_ <= splat(0x1p40F)),
                                       hn::And(peak_ >= centre_, peak_ <= centre_ * splat(64)));
    return hn::AllTrue(kF32, hn::Or(in_range, is_zero_));
  }

  /// Tries kCount neighbouring scales at a time, which must lie within a factor of 1.25. Returns
  /// the places that may still win, or 0 if `best` is certain.
  template <int kCount>
  HWY_INLINE std::uint64_t run() {
    int top = reach_;
    for (; top >= -reach_; top -= kCount) {
      // What the largest value loses to clipping is part of D(s), and grows as s falls.
      if (top <= -kCount &&
          hn::AllTrue(kF32, hn::Or(is_zero_, hn::NegMulAdd(scale(top), splat(6), peak_) > limit())))
        break;
      const int bottom = top - kCount + 1;
      if (hn::AllTrue(kF32, peak_ <= scale(bottom) * splat(6.875F))) {
        try_scales<kCount, false>(bottom);
      } else {
        try_scales<kCount, true>(bottom);
      }
    }
    const Lane most = pick(is_zero_, splat(0), limit() * limit());
    if (hn::AllFalse(kF32, second_ <= most)) return 0;
    std::uint64_t places = 1;
    for (int rung = std::max(top + 1, -reach_); rung <= reach_; ++rung) {
      places |= std::uint64_t{!hn::AllFalse(kF32, errors_[place(rung)] <= most)} << place(rung);
    }
    return places;
  }

  [[nodiscard]] HWY_INLINE Lane best() const { return best_; }

 private:
  // A rung counts scales up from the first.
  [[nodiscard]] HWY_INLINE int place(int rung) const { return rung + reach_ + 1; }
  [[nodiscard]] HWY_INLINE Lane scale(int rung) const {
    return add_to_bits(centre_, rung * (1 << (23 - with_.scale.format.mantissa_bits)));
  }

  /// The largest root that may win, since |y| is at most the peak times the root of the width.
  [[nodiscard]] HWY_INLINE Lane limit() const {
    return hn::MulAdd(peak_, splat((width_ == kCell ? 4 : 6) * kMargin), hn::Sqrt(least_));
  }

  /// E2M1's two steps at 2 give the same element from 1.75 to 2.25, as do those at 4 from 3.5
  /// to 4.5. So one coarse product chooses the step for all the scales. It has 16 bits, so adding p
  /// keeps its binade.
  template <int kCount, bool kClips>
  HWY_INLINE void try_scales(int bottom) {
    Lane factors[kCount];
    Lane sums[kCount];
    FP4LAB_UNROLLED for (int k = 0; k < kCount; ++k) {
      factors[k] = splat(1) / scale(bottom + k);
      sums[k] = splat(0);
    }
    const Lane coarse = keep_bits(factors[0] * splat(0.91F * kRounder), 0xFFFF0000U);
    FP4LAB_ROLLED for (Index first = 0; first < width_; first += 4) {
      FP4LAB_UNROLLED for (Index i = 0; i < 4; ++i) {
        const Lane value = values_[first + i];
        const Lane addend = larger(coarse_[first + i] * coarse, splat(kRounder));
        FP4LAB_UNROLLED for (int k = 0; k < kCount; ++k) {
          Lane element = hn::MulAdd(value, factors[k], addend) - addend;
          if (kClips) element = smaller(element, splat(6));
          const Lane error = hn::NegMulAdd(value, factors[k], element);
          sums[k] = hn::MulAdd(error, error, sums[k]);
        }
      }
    }
    FP4LAB_UNROLLED for (int k = 0; k < kCount; ++k) {
      if (bottom + k < -reach_) continue;
      const Lane own = scale(bottom + k);
      // Past the format's largest scale, the definition only tries that one again.
      const Condition is_needless = hn::Or(is_zero_, own > splat(with_.scale.max));
      const Lane error = pick(is_needless, splat(HUGE_VALF), sums[k] * (own * own));
      errors_[place(bottom + k)] = error;
      best_ = pick(error < least_, own, best_);
      second_ = smaller(second_, larger(least_, error));
      least_ = smaller(least_, error);
    }
  }

  const Arithmetic& with_;
  Index width_;
  int reach_;
  Condition is_zero_;
  Lane peak_;
  Lane best_;
  Lane centre_;
  Lane least_;
  Lane second_;
  Lane values_[kWidest];
  Lane coarse_[kWidest];
  Lane errors_[kMostCandidates];
};

/// Returns whether the screen was enough.
HWY_NOINLINE bool search(const Arithmetic& with, const numeric::TensorScale& tensor_scale,
                         const Blocks& blocks, float* scales) {
  const TensorScale own = {splat(tensor_scale.amax), splat(tensor_scale.encode),
                           splat(tensor_scale.decode)};
  std::uint64_t places = (std::uint64_t{1} << numeric::candidate_count(with)) - 1;
  if (suits_screen(with, tensor_scale)) {
    Screen screen(with, own, blocks);
    if (screen.applies())
      places = numeric::search_bits(with) >= 3 ? screen.run<3>() : screen.run<1>();
    store(screen.best(), scales);
  }
  if (places != 0) search_exactly(with, own, blocks, places, scales);
  return places == 0;
}

void search_panels(const Arithmetic& with, const numeric::TensorScale& tensor_scale,
                   const SearchedBlocks& searched, bool in_pairs, float* maxima) {
  const auto [values, count, width] = searched;
  for (Index row = 0; row < count; row += kLanes) {
    Blocks blocks(load(maxima + row), width);
    for (Index i = 0; i < width / 2; ++i) {
      Lane* const two = blocks.magnitudes + 2 * i;
      in_pairs ? load_pair<true, true>(values + row * width / 2, i, two[0], two[1])
               : load_pair<false, true>(values + row * width, i, two[0], two[1]);
    }
    search(with, tensor_scale, blocks, maxima + row);
  }
}

Index search_blocks(const Arithmetic& with, const numeric::TensorScale& tensor_scale,
                    const SearchedBlocks& searched, float* scales) {
  const auto [values, count, width] = searched;
  Index screened = 0;
  for (Index first = 0; first < count; first += kLanes) {
    Blocks blocks(splat(0), width);
    for (Index col = 0; col < width; col += 4) {
      Ints words[4];
      load_transposed(values + first * width + col, 4 * width, words);
      FP4LAB_UNROLLED for (Index i = 0; i < 4; ++i) {
        blocks.magnitudes[col + i] = hn::Abs(floats(words[i]));
        blocks.amax = larger(blocks.amax, blocks.magnitudes[col + i]);
      }
    }
    if (search(with, tensor_scale, blocks, scales + first)) screened += kLanes;
  }
  return screened;
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(search_panels)
FP4LAB_DISPATCH(search_blocks)
#endif
