// The Hadamard transform of every run in a tile.
#include "quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantize/simd/hadamard.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "quantize/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

/// The sign bits of one run, or of as many as fill a vector.
struct SignTable {
  float signs[numeric::kLargestHadamard];
  Index wrap;

  HWY_INLINE explicit SignTable(const numeric::Hadamard& transform)
      : wrap(std::max<Index>(transform.size, kLanes) - 1) {
    std::int32_t lane_bits[kLanes];
    for (Index i = 0; i < kLanes; ++i) lane_bits[i] = 1 << (i & (transform.size - 1));
    for (Index i = 0; i <= wrap; i += kLanes) {
      const auto minus =
          hn::TestBit(splat_bits(transform.minus[i / 32] >> (i % 32)), hn::LoadU(kI32, lane_bits));
      store(floats(hn::IfThenElseZero(minus, splat_bits(numeric::kSignBit))), signs + i);
    }
  }

  [[nodiscard]] HWY_INLINE Lane apply(Lane value, Index i) const {
    return hn::Xor(value, load(signs + (i & wrap)));
  }
};

/// Each lane meets its partner: u + w in the first of the two, and u - w in the second.
template <int kStride>
HWY_INLINE Lane butterfly(Lane value, Lane partner) {
  const auto second = hn::TestBit(hn::Iota(kI32, 0), splat_bits(kStride));
  return partner +
         hn::Xor(value, floats(hn::IfThenElseZero(second, splat_bits(numeric::kSignBit))));
}

HWY_INLINE Lane mix_within_vector(Lane value, Index size) {
  value = butterfly<1>(value, hn::Shuffle2301(value));
  if (size > 2) value = butterfly<2>(value, hn::Shuffle1032(value));
  if (kLanes > 4 && size > 4) value = butterfly<4>(value, hn::SwapAdjacentBlocks(value));
  return value;
}

HWY_INLINE Lane round_to_bf16(Lane value) {
  const Ints odd = hn::And(hn::ShiftRight<16>(bits(value)), splat_bits(1));
  return keep_bits(floats(bits(value) + splat_bits(0x7FFF) + odd), 0xFFFF0000U);
}

/// Runs the butterflies that span vectors, and passes every result through `finish`.
template <class Finish>
HWY_INLINE void mix_across_vectors(float* values, Index count, Index size, const Finish& finish) {
  if (size <= kLanes) {
    for (Index i = 0; i < count; i += kLanes) store(finish(load(values + i), i), values + i);
  }
  for (Index stride = kLanes; stride < size; stride *= 2) {
    const bool last = 2 * stride == size;
    for (Index pair = 0; pair < count / 2; pair += kLanes) {
      const Index i = pair + (pair & -stride);
      const Lane first = load(values + i);
      const Lane second = load(values + i + stride);
      store(last ? finish(first + second, i) : first + second, values + i);
      store(last ? finish(first - second, i + stride) : first - second, values + i + stride);
    }
  }
}

struct FinishForward {
  float gain;
  bool rounds_to_bf16;

  HWY_INLINE Lane operator()(Lane value, Index /*i*/) const {
    return rounds_to_bf16 ? round_to_bf16(value * splat(gain)) : value * splat(gain);
  }
};

struct FinishInverse {
  float gain;
  SignTable signs;

  HWY_INLINE Lane operator()(Lane value, Index i) const {
    return signs.apply(value * splat(gain), i);
  }
};

void hadamard_forward(const numeric::Hadamard& transform, float* HWY_RESTRICT values, Index count,
                      Prefetcher next) {
  const Index size = transform.size;
  const SignTable signs(transform);
  for (Index start = 0; start < count; start += 32) {
    next.step();
    for (Index i = start; i < start + 32; i += kLanes) {
      store(mix_within_vector(signs.apply(load(values + i), i), size), values + i);
    }
  }
  mix_across_vectors(
      values, count, size,
      FinishForward{numeric::hadamard_gain(transform.size), transform.rounds_to_bf16});
}

void hadamard_inverse(const numeric::Hadamard& transform, float* HWY_RESTRICT values, Index count) {
  const Index size = transform.size;
  for (Index i = 0; i < count; i += kLanes)
    store(mix_within_vector(load(values + i), size), values + i);
  mix_across_vectors(values, count, size,
                     FinishInverse{numeric::hadamard_gain(transform.size), SignTable(transform)});
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fp4lab::detail::simd {

HWY_EXPORT(hadamard_forward);
void hadamard_forward(const numeric::Hadamard& transform, float* values, Index count,
                      Prefetcher next) {
  HWY_DYNAMIC_DISPATCH(hadamard_forward)(transform, values, count, next);
}

HWY_EXPORT(hadamard_inverse);
void hadamard_inverse(const numeric::Hadamard& transform, float* values, Index count) {
  HWY_DYNAMIC_DISPATCH(hadamard_inverse)(transform, values, count);
}

}  // namespace fp4lab::detail::simd
#endif
