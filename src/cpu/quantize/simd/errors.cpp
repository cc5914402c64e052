// Measuring a tile's decoded values against its inputs.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/errors.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/quantize/simd/breakdown.hpp"

#define FP4LAB_ALL_LANES
#include "cpu/quantize/simd/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<double, Floats> kF64;
using Doubles = hn::Vec<hn::Repartition<double, Floats>>;

/// The values that go into the sums at a time.
constexpr Index kStep = std::max(kLanes, kMostLanes);
static_assert(kTripStep % kStep == 0);

HWY_INLINE Doubles load_wide(const float* from) {
  return hn::PromoteTo(kF64, hn::LoadU(hn::Half<Floats>(), from));
}

/// Eight partial sums, in however many vectors that takes. Value i goes to sum i % 8.
struct PartialSums {
  static constexpr Index kWidth = kLanes / 2;
  static constexpr Index kVectors = kMostLanes / kWidth;
  Doubles sums[kVectors];

  HWY_INLINE PartialSums() {
    for (Doubles& sum : sums) sum = hn::Zero(kF64);
  }

  // A product of two FP32 values is exact in FP64, so fusing the addition changes nothing.
  HWY_INLINE void add_square(Index half, Doubles value) {
    sums[half % kVectors] = hn::MulAdd(value, value, sums[half % kVectors]);
  }

  [[nodiscard]] HWY_INLINE double total() const {
    double lanes[kMostLanes];
    for (Index i = 0; i < kVectors; ++i) hn::StoreU(sums[i], kF64, lanes + i * kWidth);
    double sum = 0;
    for (const double lane : lanes) sum += lane;
    return sum;
  }
};

struct Accumulators {
  PartialSums signal;
  PartialSums squared_error;
  PartialSums error_sum;
  PartialSums error_dot_signal;
  Ints max_error;

  HWY_INLINE Accumulators() : max_error(hn::Zero(kI32)) {}

  HWY_INLINE void add(Index half, Doubles value, Doubles error) {
    const Index part = half % PartialSums::kVectors;
    signal.add_square(part, value);
    squared_error.add_square(part, error);
    error_sum.sums[part] = error_sum.sums[part] + error;
    error_dot_signal.sums[part] = hn::MulAdd(error, value, error_dot_signal.sums[part]);
  }

  HWY_INLINE void add_to_maximum(Lane error) {
    max_error = hn::Max(max_error, magnitude_bits(error));
  }

  /// The vector at place `i` of a step.
  HWY_INLINE void add_vector(const float* values, Index i, Lane error) {
    const hn::Half<Floats> half;
    add_to_maximum(error);
    const Index part = 2 * i / kLanes;
    add(part, load_wide(values + i), hn::PromoteTo(kF64, hn::LowerHalf(half, error)));
    add(part + 1, load_wide(values + i + kLanes / 2),
        hn::PromoteTo(kF64, hn::UpperHalf(half, error)));
  }

  HWY_INLINE void add_step(const float* values, const float* decoded) {
    for (Index i = 0; i < kStep; i += kLanes) {
      add_vector(values, i, load(decoded + i) - load(values + i));
    }
  }

  [[nodiscard]] HWY_INLINE ErrorSums totals() const {
    return {signal.total(), squared_error.total(), error_sum.total(), error_dot_signal.total(),
            numeric::from_bits(largest_lane(max_error))};
  }
};

ErrorSums error_sums(const float* values, const float* decoded, Index count) {
  Accumulators all;
  Index i = 0;
  for (; i + kStep <= count; i += kStep) all.add_step(values + i, decoded + i);
  if (i < count) {
    float last_values[kStep] = {};
    float last_decoded[kStep] = {};
    std::copy(values + i, values + count, last_values);
    std::copy(decoded + i, decoded + count, last_decoded);
    all.add_step(last_values, last_decoded);
  }
  return all.totals();
}

HWY_INLINE Ints plus_one_if(Condition condition, Ints counts) {
  // With mask registers, this is one instruction.
  if constexpr (kLanes > kMostLanes) {
    return hn::IfThenElse(hn::RebindMask(kI32, condition), counts + splat_bits(1), counts);
  }
  return counts - bits(hn::VecFromMask(kF32, condition));
}

struct LossCounters {
  Ints flushed;
  Ints clipped;

  HWY_INLINE LossCounters() : flushed(hn::Zero(kI32)), clipped(hn::Zero(kI32)) {}

  HWY_INLINE void add(Lane value, Condition is_beyond, Lane decoded) {
    const Condition gives_zero = decoded == splat(0);
    flushed = plus_one_if(hn::And(gives_zero, hn::Abs(value) > splat(0)), flushed);
    clipped = plus_one_if(hn::AndNot(gives_zero, is_beyond), clipped);
  }

  [[nodiscard]] HWY_INLINE Losses totals() const {
    return {hn::GetLane(hn::SumOfLanes(kI32, flushed)), hn::GetLane(hn::SumOfLanes(kI32, clipped))};
  }
};

Losses count_losses(const float* values, const float* scaled, const float* decoded, Index count,
                    float clipping_threshold) {
  LossCounters losses;
  for (Index i = 0; i < count; i += kLanes) {
    Condition is_beyond = hn::Abs(load(scaled + i)) > splat(clipping_threshold);
    if (i + kLanes > count) is_beyond = hn::And(is_beyond, hn::FirstN(kF32, count - i));
    losses.add(load(values + i), is_beyond, load(decoded + i));
  }
  return losses.totals();
}

HWY_INLINE Lane negated_if(Condition condition, Lane magnitude) {
  // With mask registers, the first is one instruction.
  if constexpr (kLanes > kMostLanes) return pick(condition, hn::Neg(magnitude), magnitude);
  return hn::OrAnd(magnitude, hn::VecFromMask(kF32, condition), splat(-0.0F));
}

HWY_INLINE void mark(Lane value, Lane error, Condition is_beyond, Lane decoded, Marks out) {
  store(negated_if(decoded == splat(0), hn::Abs(value)), out.values);
  store(negated_if(is_beyond, hn::Abs(error)), out.errors);
}

void mark_errors(const float* values, const float* scaled, const float* decoded, Index count,
                 float clipping_threshold, Marks out) {
  for (Index i = 0; i < count; i += kLanes) {
    mark(load(values + i), load(decoded + i) - load(values + i),
         hn::Abs(load(scaled + i)) > splat(clipping_threshold), load(decoded + i), out.from(i));
  }
}

/// For vectors whose halves have factors of their own. The last vector may lack its upper half.
template <bool kHalved>
HWY_INLINE Lane factors_of(Spread spread, Index i, Index count) {
  const BroadcastFactors whole{spread};
  if constexpr (!kHalved) return whole.at(i);
  return hn::ConcatUpperLower(kF32, whole.at(std::min(i + kLanes / 2, count - 1)), whole.at(i));
}

/// Calls `measure` with a type that says whether the trip's factors serve only half a vector.
template <class Measure>
HWY_INLINE auto by_width_of_factors(const RoundTrip& trip, const Measure& measure) {
  if constexpr (kLanes > kMostLanes) {
    if (Index{1} << std::min(trip.encode.shift, trip.decode.shift) < kLanes)
      return measure(std::true_type());
  }
  return measure(std::false_type());
}

class Rounder {
 public:
  // Times a binade's start, this is a number whose last place is the format's step there. What is
  // added to its low bits is even, so ties go the same way.
  HWY_INLINE explicit Rounder(const Grid& grid)
      : grid_(grid), factor_(splat(numeric::power_of_two(dropped_bits(grid)))) {
    const Ints lowest = bits(splat(grid.min_normal) * factor_);
    factor_ = floats(bits(factor_) + hn::And(hn::Neg(exponent_part(lowest)), splat_bits(7)));
  }

  /// The low three bits of `code` are those of the element's: its steps within the binade, and
  /// those below it.
  HWY_INLINE Lane round(Lane scaled, Ints& code) const {
    // As integers, so that the NaN of zero over zero becomes an element too.
    const Lane magnitude = hn::BitCast(
        kF32, hn::Min(hn::BitCast(kU32, scaled), hn::Set(kU32, numeric::to_bits(grid_.max))));
    const Lane binade = binade_start(grid_, magnitude);
    const Lane sum = hn::MulAdd(binade, factor_, magnitude);
    code = bits(sum) + exponent_part(bits(sum));
    return hn::NegMulAdd(binade, factor_, sum);
  }

  [[nodiscard]] HWY_INLINE Lane round(Lane scaled) const {
    Ints unused;
    return round(scaled, unused);
  }

 private:
  [[nodiscard]] HWY_INLINE Ints exponent_part(Ints sum) const {
    // From AVX2 on, a count for each lane is the faster shift.
    if constexpr (kLanes > 4) return hn::Shr(sum, hn::Set(kI32, dropped_bits(grid_)));
    return hn::ShiftRightSame(sum, dropped_bits(grid_));
  }

  Grid grid_;
  Lane factor_;
};

/// Shifts each lane's eight nibbles down, and puts a code with the sign of `value` on top.
HWY_INLINE Ints with_nibble(Ints nibbles, Ints code, Lane value) {
  const Ints rest = hn::BitCast(kI32, hn::ShiftRight<4>(hn::BitCast(kU32, nibbles)));
  return hn::OrAnd(hn::OrAnd(rest, hn::ShiftLeft<28>(code), splat_bits(7U << 28)), bits(value),
                   splat_bits(numeric::kSignBit));
}

template <bool kHalved>
Errors measure_round_trip(const RoundTrip trip, const float* values, Index count, Prefetcher next) {
  constexpr Index kPiece = 512;
  const Lane threshold = splat(numeric::clipping_threshold(trip.grid));
  const Rounder rounder(trip.grid);
  Accumulators all;
  LossCounters losses;
  // Two loops in turn: one would need more registers than AVX2 has, and is no faster on AVX-512.
  for (Index start = 0; start < count; start += kPiece) {
    const Index size = std::min(kPiece, count - start);
    float errors[kPiece];
    for (Index i = 0; i < size; i += kLanes) {
      const Lane value = load(values + start + i);
      const Lane scaled = hn::Abs(value) * factors_of<kHalved>(trip.encode, start + i, count);
      const Lane decoded =
          rounder.round(scaled) * factors_of<kHalved>(trip.decode, start + i, count);
      losses.add(value, scaled > threshold, decoded);
      store(hn::CopySignToAbs(decoded, value) - value, errors + i);
    }
    for (Index done = 0; done < size; done += kStep) {
      if (done % 32 == 0) next.step();
      for (Index i = 0; i < kStep; i += kLanes) {
        all.add_vector(values + start + done, i, load(errors + done + i));
      }
    }
  }
  return {all.totals(), losses.totals()};
}

Errors round_trip_errors(const RoundTrip& trip, const float* values, Index count, Prefetcher next) {
  return by_width_of_factors(trip, [&](auto halved) HWY_ATTR {
    return measure_round_trip<halved.value>(trip, values, count, next);
  });
}

template <bool kHalved>
TripErrors measure_and_mark(const RoundTrip trip, const float* scales, const float* values,
                            Index count, TripOutput& output) {
  constexpr Index kRun = 8 * kLanes;  // fills a vector of codes
  const Lane threshold = splat(numeric::clipping_threshold(trip.grid));
  const Rounder rounder(trip.grid);
  TripOutput out = output;
  Accumulators all;
  PartialSums second_squares;
  LossCounters losses;
  for (Index start = 0; start < count; start += kRun) {
    const Index size = std::min(kRun, count - start);
    float errors[2][kRun];
    Ints nibbles = hn::Zero(kI32);
    for (Index i = 0; i < size; i += kLanes) {
      const auto factors = [&](Spread spread)
                               HWY_ATTR { return factors_of<kHalved>(spread, start + i, count); };
      const Lane value = load(values + start + i);
      const Lane magnitude = hn::Abs(value);
      const Lane scale = factors({scales, trip.decode.shift});
      const Lane quotient = magnitude / scale;
      const Lane scaled = magnitude * factors(trip.encode);
      Ints code;
      const Lane decoded = rounder.round(scaled, code) * factors(trip.decode);
      const Lane error = hn::CopySignToAbs(decoded, value) - value;
      losses.add(value, scaled > threshold, decoded);
      all.add_to_maximum(error);
      store(error, errors[0] + i);
      mark(value, error, scaled > threshold, decoded, out.marks.from(start + i));
      nibbles = with_nibble(nibbles, code, value);
      store(rounder.round(quotient) * scale - magnitude, errors[1] + i);
    }
    if (out.codes != nullptr) {
      store_bytes(nibbles, out.codes);
      out.codes += kRun / 2;
    }
    for (Index done = 0; done < size; done += kStep) {
      if (done % 32 == 0) out.next.step();
      // A store that misses the cache holds up all those after it.
      for (const float* marks : {out.marks.values, out.marks.errors})
        prefetch_beyond(reinterpret_cast<const std::byte*>(marks + start + done), 4 * kRun);
      for (Index half = 0; half < 2 * kStep / kLanes; ++half) {
        const Index i = done + half * kLanes / 2;
        all.add(half, load_wide(values + start + i), load_wide(errors[0] + i));
        second_squares.add_square(half, load_wide(errors[1] + i));
      }
    }
  }
  output = out;
  return {{all.totals(), losses.totals()}, second_squares.total()};
}

TripErrors mark_round_trip(const RoundTrip& trip, const float* scales, const float* values,
                           Index count, TripOutput& out) {
  return by_width_of_factors(trip, [&](auto halved) HWY_ATTR {
    return measure_and_mark<halved.value>(trip, scales, values, count, out);
  });
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(error_sums)
FP4LAB_DISPATCH(count_losses)
FP4LAB_DISPATCH(round_trip_errors)
FP4LAB_DISPATCH(mark_errors)
FP4LAB_DISPATCH(mark_round_trip)
#endif
