// Measuring a tile's decoded values against its inputs.
#include "quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantize/simd/errors.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "quantize/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<double, Floats> kF64;
using Doubles = hn::Vec<hn::Repartition<double, Floats>>;

/// Eight partial sums, in however many vectors that takes.
struct PartialSums {
  static constexpr Index kWidth = kLanes / 2;
  static constexpr Index kVectors = kMostLanes / kWidth;
  Doubles sums[kVectors];

  HWY_INLINE PartialSums() {
    for (Doubles& sum : sums) sum = hn::Zero(kF64);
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

  // A product of two FP32 values is exact in FP64, so fusing the addition changes nothing.
  HWY_INLINE void add(Index part, Doubles value, Doubles error) {
    signal.sums[part] = hn::MulAdd(value, value, signal.sums[part]);
    squared_error.sums[part] = hn::MulAdd(error, error, squared_error.sums[part]);
    error_sum.sums[part] = error_sum.sums[part] + error;
    error_dot_signal.sums[part] = hn::MulAdd(error, value, error_dot_signal.sums[part]);
  }

  HWY_INLINE void add_eight(const float* values, const float* decoded) {
    const hn::Half<Floats> half;
    for (Index i = 0; i < kMostLanes; i += kLanes) {
      const Lane error = load(decoded + i) - load(values + i);
      max_error = hn::Max(max_error, magnitude_bits(error));
      const Index part = 2 * i / kLanes;
      add(part, hn::PromoteTo(kF64, hn::LoadU(half, values + i)),
          hn::PromoteTo(kF64, hn::LowerHalf(half, error)));
      add(part + 1, hn::PromoteTo(kF64, hn::LoadU(half, values + i + kLanes / 2)),
          hn::PromoteTo(kF64, hn::UpperHalf(half, error)));
    }
  }
};

ErrorSums error_sums(const float* values, const float* decoded, Index count) {
  Accumulators all;
  Index i = 0;
  for (; i + kMostLanes <= count; i += kMostLanes) all.add_eight(values + i, decoded + i);
  if (i < count) {
    float last_values[kMostLanes] = {};
    float last_decoded[kMostLanes] = {};
    std::copy(values + i, values + count, last_values);
    std::copy(decoded + i, decoded + count, last_decoded);
    all.add_eight(last_values, last_decoded);
  }
  return {all.signal.total(), all.squared_error.total(), all.error_sum.total(),
          all.error_dot_signal.total(), numeric::from_bits(largest_lane(all.max_error))};
}

HWY_INLINE Ints minus_one_if(Condition condition) {
  return bits(hn::VecFromMask(kF32, condition));
}

Losses count_losses(const float* values, const float* scaled, const float* decoded, Index count,
                    float clipping_threshold) {
  Ints flushed = hn::Zero(kI32);
  Ints clipped = hn::Zero(kI32);
  for (Index i = 0; i < count; i += kLanes) {
    const Condition gives_zero = load(decoded + i) == splat(0);
    const Condition beyond = hn::Abs(load(scaled + i)) > splat(clipping_threshold);
    flushed = flushed - minus_one_if(hn::AndNot(load(values + i) == splat(0), gives_zero));
    clipped = clipped - minus_one_if(hn::AndNot(gives_zero, beyond));
  }
  return {hn::GetLane(hn::SumOfLanes(kI32, flushed)), hn::GetLane(hn::SumOfLanes(kI32, clipped))};
}

void weigh_errors(const float* values, Spread weights, bool square, Index count, float* decoded) {
  for (Index i = 0; i < count; i += kLanes) {
    const Lane error = (load(decoded + i) - load(values + i)) * factors_at(weights, i);
    store(square ? error * error : hn::Abs(error), decoded + i);
  }
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fp4lab::detail::simd {

HWY_EXPORT(error_sums);
ErrorSums error_sums(const float* values, const float* decoded, Index count) {
  return HWY_DYNAMIC_DISPATCH(error_sums)(values, decoded, count);
}

HWY_EXPORT(count_losses);
Losses count_losses(const float* values, const float* scaled, const float* decoded, Index count,
                    float clipping_threshold) {
  return HWY_DYNAMIC_DISPATCH(count_losses)(values, scaled, decoded, count, clipping_threshold);
}

HWY_EXPORT(weigh_errors);
void weigh_errors(const float* values, Spread weights, bool square, Index count, float* decoded) {
  HWY_DYNAMIC_DISPATCH(weigh_errors)(values, weights, square, count, decoded);
}

}  // namespace fp4lab::detail::simd
#endif
