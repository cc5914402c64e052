// From memory to vectors with a block in each lane, through the Hadamard transform.
// Compiled once for each target, so the guard toggles as Highway asks.
#if defined(FP4LAB_PANEL_LOADS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FP4LAB_PANEL_LOADS_INL
#undef FP4LAB_PANEL_LOADS_INL
#else
#define FP4LAB_PANEL_LOADS_INL
#endif

#include <cmath>

#include "cpu/quantize/simd/pairs-inl.hpp"
#include "cpu/quantize/simd/panel_walk.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
inline namespace FP4LAB_WIDTH {

/// This many values of each block are in registers at a time.
inline constexpr Index kRun = numeric::kRandomRun;

using Walk = PanelWalk<kLanes>;
using Batch = Walk::Batch;

/// From rows of kCount lanes, one after the other, to a vector for each column.
template <Index kCount, class Tag>
HWY_INLINE void unshuffle(Tag tag, hn::Vec<Tag>* vectors) {
  constexpr Index kStages = hwy::FloorLog2(kCount);
  FP4LAB_UNROLLED for (Index stage = 0; stage < kStages; ++stage) {
    hn::Vec<Tag> mixed[kCount];
    FP4LAB_UNROLLED for (Index i = 0; i < kCount / 2; ++i) {
      if constexpr (sizeof(hn::TFromD<Tag>) == 1) {
        // A square is also transposed by the opposite steps, which are cheaper for bytes.
        static_assert(kCount == 16 && hn::MaxLanes(Tag()) == 16);
        mixed[2 * i] = hn::InterleaveLower(tag, vectors[i], vectors[i + kCount / 2]);
        mixed[2 * i + 1] = hn::InterleaveUpper(tag, vectors[i], vectors[i + kCount / 2]);
      } else {
        mixed[i] = hn::ConcatEven(tag, vectors[2 * i + 1], vectors[2 * i]);
        mixed[i + kCount / 2] = hn::ConcatOdd(tag, vectors[2 * i + 1], vectors[2 * i]);
      }
    }
    FP4LAB_UNROLLED for (Index i = 0; i < kCount; ++i) vectors[i] = mixed[i];
  }
}

/// The first kCount words of each row.
template <Index kCount, BlockLayout kLayout>
HWY_INLINE void load_words(const std::byte* from, Index step, Ints* words) {
  if constexpr (kLayout == BlockLayout::flat && kLanes > kMostLanes) {
    FP4LAB_UNROLLED for (Index i = 0; i < kCount; ++i) {
      words[i] = load_bytes(kI32, from + 4 * kLanes * i);
    }
    unshuffle<kCount>(kI32, words);
  } else {
    FP4LAB_UNROLLED for (Index i = 0; i < kCount; i += 4) {
      load_transposed(from + 4 * i, kLayout == BlockLayout::flat ? 4 * kCount : step, words + i);
    }
  }
}

/// Keeps the compiler from computing all of a loop's addresses ahead, for which it lacks registers.
HWY_INLINE Index opaque(Index step) {
  asm volatile("" : "+r"(step));
  return step;
}

template <BlockLayout kLayout>
HWY_INLINE void load_pairs(const std::byte* from, Index step, Ints* pairs) {
  if constexpr (kLayout != BlockLayout::columns)
    return load_words<kRun / 2, kLayout>(from, step, pairs);
  FP4LAB_UNROLLED for (Index i = 0; i < kRun / 2; ++i) {
    pairs[i] = load_integers<std::uint16_t>(from + 2 * i * step) |
               hn::ShiftLeft<16>(load_integers<std::uint16_t>(from + (2 * i + 1) * step));
  }
}

/// A BF16 value for each lane.
HWY_INLINE Lane load_widened(const std::byte* from) {
#if HWY_TARGET == HWY_AVX3
  const Ints places = hn::ShiftLeft<16>(hn::Iota(kI32, 0));
  const auto stored = load_bytes(hn::Half<decltype(kU16)>(), from);
  return floats(Ints{
      _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, places.raw, _mm512_castsi256_si512(stored.raw))});
#else
  return floats(hn::ShiftLeft<16>(load_integers<std::uint16_t>(from)));
#endif
}

template <DType kType, BlockLayout kLayout>
HWY_INLINE void load_run(const std::byte* from, Index step, Lane* run) {
  if constexpr (kLayout == BlockLayout::columns) {
    FP4LAB_UNROLLED for (Index i = 0; i < kRun; ++i) {
      run[i] =
          kType == DType::f32 ? load_bytes(kF32, from + i * step) : load_widened(from + i * step);
    }
  } else {
    constexpr Index kWords = kType == DType::f32 ? kRun : kRun / 2;
    Ints words[kWords];
    load_words<kWords, kLayout>(from, step, words);
    FP4LAB_UNROLLED for (Index i = 0; i < kRun; ++i) {
      run[i] = kType == DType::f32 ? floats(words[i * kWords / kRun])
               : i % 2 == 0        ? floats(hn::ShiftLeft<16>(words[i / 2]))
                                   : keep_bits(floats(words[i / 2]), 0xFFFF0000U);
    }
  }
}

/// Stores a vector of blocks as `load_pair` reads it, and finds their maxima.
template <bool kInPairs>
class BlockWriter {
 public:
  HWY_INLINE explicit BlockWriter(float* values) : values_(values), largest_(hn::Zero(kI32)) {}

  HWY_INLINE void put(Index index, Halves pair) {
    store(hn::BitCast(kF32, pair), values_ + index * kLanes);
    largest_ = hn::BitCast(kI32, hn::Max(hn::BitCast(kI16, largest_), pair_magnitudes(pair)));
  }

  /// Pairs are rounded to nearest even. A NaN stays one, since it has BF16's bits alone.
  HWY_INLINE void put(Index index, Lane even, Lane odd) {
    if constexpr (kInPairs) {
      const Halves cut = upper_halves(bits(even), bits(odd));
      const Halves one = hn::Set(kU16, 1);
      const Halves rest = hn::OrAnd(lower_halves(bits(even), bits(odd)), cut, one);
      put(index, hn::IfThenElse(rest > hn::Set(kU16, 0x8000), cut + one, cut));
    } else {
      store(even, values_ + 2 * index * kLanes);
      store(odd, values_ + (2 * index + 1) * kLanes);
      largest_ = hn::Max(largest_, hn::Max(magnitude_bits(even), magnitude_bits(odd)));
    }
  }

  [[nodiscard]] HWY_INLINE Lane maxima() const {
    return floats(kInPairs ? larger_half(hn::BitCast(kI16, largest_)) : largest_);
  }

 private:
  float* values_;
  Ints largest_;
};

/// The gain of 16 values is 1/4, and BF16 is so coarse that a quarter of any sum is exact. So the
/// signs can bring the gain along. That only hides an overflow, after which a result is this large.
inline constexpr float kLeastAfterOverflow = 0x1p126F;

struct Transform {
  Transform(const numeric::Hadamard& hadamard, DType dtype)
      : gain(hadamard.size > 0 ? numeric::hadamard_gain(hadamard.size) : 1) {
    const float size = dtype == DType::bf16 && hadamard.size == kRun ? gain : 1;
    for (int i = 0; i < hadamard.size; ++i)
      signs[i] = (hadamard.minus[0] >> i & 1) != 0 ? -size : size;
  }

  float signs[2 * kRun] = {};
  float gain;
};

/// The butterflies of a run, from those between values kStride apart.
template <Index kStride>
HWY_INLINE void mix_from(Lane* run) {
  FP4LAB_UNROLLED for (Index pair = 0; pair < kRun / 2; ++pair) {
    const Index i = pair + (pair & -kStride);
    const Lane sum = run[i] + run[i + kStride];
    run[i + kStride] = run[i] - run[i + kStride];
    run[i] = sum;
  }
  if constexpr (2 * kStride < kRun) mix_from<2 * kStride>(run);
}

/// Loads a batch, and finds each block's maximum. If it `prefetches`, that is the first half.
using Loader = void (*)(const Walk& walk, const Batch& batch, const Transform& transform,
                        bool prefetches, float* values, float* maxima);

template <DType kType, BlockLayout kLayout>
void load_plain(const Walk& walk, const Batch& batch, const Transform& /*transform*/,
                bool prefetches, float* HWY_RESTRICT values, float* HWY_RESTRICT maxima) {
  constexpr bool kInPairs = kType == DType::bf16;
  const Index width = kLayout == BlockLayout::flat ? kRun : walk.width();
  const Index col_step = kLayout == BlockLayout::columns ? walk.step() : kInPairs ? 2 : 4;
  for (Index vector = 0; vector < batch.count; ++vector) {
    if (prefetches) walk.prefetch(vector, 0);
    BlockWriter<kInPairs> out(values + vector * kLanes * (kInPairs ? width >> 1 : width));
    FP4LAB_ROLLED for (Index col = 0; col < width; col += kRun) {
      const std::byte* const from = batch.places[vector].start + col * col_step;
      if constexpr (kInPairs) {
        Ints pairs[kRun / 2];
        load_pairs<kLayout>(from, opaque(walk.step()), pairs);
        FP4LAB_UNROLLED for (Index i = 0; i < kRun / 2; ++i) out.put(col / 2 + i, halves(pairs[i]));
      } else {
        Lane run[kRun];
        load_run<kType, kLayout>(from, opaque(walk.step()), run);
        FP4LAB_UNROLLED for (Index i = 0; i < kRun / 2; ++i) {
          out.put(col / 2 + i, run[2 * i], run[2 * i + 1]);
        }
      }
    }
    store(out.maxima(), maxima + vector * kLanes);
  }
}

/// A run of each block, through its butterflies.
template <DType kType, BlockLayout kLayout>
HWY_INLINE void load_mixed(const std::byte* from, Index step, const float* signs, Lane* run) {
  load_run<kType, kLayout>(from, opaque(step), run);
  // These products are exact, fused or not.
  FP4LAB_UNROLLED for (Index i = 0; i < kRun; i += 2) {
    const Lane even = run[i] * splat(signs[i]);
    run[i] = hn::MulAdd(run[i + 1], splat(signs[i + 1]), even);
    run[i + 1] = hn::NegMulAdd(run[i + 1], splat(signs[i + 1]), even);
  }
  mix_from<2>(run);
}

template <DType kType, BlockLayout kLayout>
HWY_NOINLINE void load_transformed(const Walk& walk, const Batch& batch, const Transform& transform,
                                   bool prefetches, float* HWY_RESTRICT values,
                                   float* HWY_RESTRICT maxima) {
  constexpr bool kInPairs = kType == DType::bf16;
  const Index width = walk.width();
  const Index col_step = kLayout == BlockLayout::columns ? walk.step() : kInPairs ? 2 : 4;
  const Lane gain = splat(transform.gain);
  for (Index vector = 0; vector < batch.count; ++vector) {
    if (prefetches) walk.prefetch(vector, 0);
    const std::byte* const from = batch.places[vector].start;
    BlockWriter<kInPairs> out(values + vector * kLanes * (kInPairs ? width >> 1 : width));
    if (width == kRun) {
      Lane run[kRun];
      load_mixed<kType, kLayout>(from, walk.step(), transform.signs, run);
      FP4LAB_UNROLLED for (Index i = 0; i < kRun; i += 2) {
        if (!kInPairs) run[i] = run[i] * gain, run[i + 1] = run[i + 1] * gain;
        out.put(i / 2, run[i], run[i + 1]);
      }
    } else {
      Lane runs[2 * kRun];
      FP4LAB_ROLLED for (Index col = 0; col < width; col += kRun) {
        Lane run[kRun];
        load_mixed<kType, kLayout>(from + col * col_step, walk.step(), transform.signs + col, run);
        FP4LAB_UNROLLED for (Index i = 0; i < kRun; ++i) runs[col + i] = run[i];
      }
      FP4LAB_ROLLED for (Index i = 0; i < kRun; i += 2) {
        const Lane* low = runs + i;
        const Lane* high = low + kRun;
        out.put(i / 2, (low[0] + high[0]) * gain, (low[1] + high[1]) * gain);
        out.put((kRun + i) / 2, (low[0] - high[0]) * gain, (low[1] - high[1]) * gain);
      }
    }
    // The pipeline takes what may have overflowed.
    const Lane found = out.maxima();
    const Condition is_safe = found < splat(kLeastAfterOverflow);
    store(kInPairs ? pick(is_safe, found, splat(HUGE_VALF)) : found, maxima + vector * kLanes);
  }
}

template <DType kType>
Loader loader_for(BlockLayout layout, bool transforms) {
  if (transforms) {
    return layout == BlockLayout::columns ? load_transformed<kType, BlockLayout::columns>
                                          : load_transformed<kType, BlockLayout::rows>;
  }
  if (layout == BlockLayout::flat) return load_plain<kType, BlockLayout::flat>;
  return layout == BlockLayout::rows ? load_plain<kType, BlockLayout::rows>
                                     : load_plain<kType, BlockLayout::columns>;
}

struct alignas(64) Loaded {
  float values[kBatchRows * 2 * kRun];
  float factors[kBatchRows];  // at first, the maxima

  [[nodiscard]] HWY_INLINE Ints raise(Ints largest, Index vectors) const {
    for (Index i = 0; i < vectors; ++i)
      largest = hn::Max(largest, bits(load(factors + i * kLanes)));
    return largest;
  }
};

}  // namespace FP4LAB_WIDTH
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
