// From memory to vectors with a block in each lane, through the Hadamard transform.
// Compiled once for each target, so the guard toggles as Highway asks.
#if defined(FP4LAB_PANEL_LOADS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FP4LAB_PANEL_LOADS_INL
#undef FP4LAB_PANEL_LOADS_INL
#else
#define FP4LAB_PANEL_LOADS_INL
#endif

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
      mixed[i] = hn::ConcatEven(tag, vectors[2 * i + 1], vectors[2 * i]);
      mixed[i + kCount / 2] = hn::ConcatOdd(tag, vectors[2 * i + 1], vectors[2 * i]);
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

template <DType kType, BlockLayout kLayout>
HWY_INLINE void load_run(const std::byte* from, Index step, Lane* run) {
  if constexpr (kLayout == BlockLayout::columns) {
    FP4LAB_UNROLLED for (Index i = 0; i < kRun; ++i) {
      run[i] = kType == DType::f32
                   ? load_bytes(kF32, from + i * step)
                   : floats(hn::ShiftLeft<16>(load_integers<std::uint16_t>(from + i * step)));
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
      const Halves half = hn::OrAnd(hn::Set(kU16, 0x7FFE), cut, hn::Set(kU16, 1));
      const Halves rest = lower_halves(bits(even), bits(odd));
      put(index, cut + hn::ShiftRight<15>(hn::AverageRound(rest, half)));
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

struct Transform {
  explicit Transform(const numeric::Hadamard& hadamard)
      : gain(hadamard.size > 0 ? numeric::hadamard_gain(hadamard.size) : 1) {
    for (int i = 0; i < hadamard.size; ++i)
      signs[i] = numeric::from_bits(hadamard.minus[0] >> i << 31);
  }

  float signs[2 * kRun] = {};
  float gain;
};

/// Loads a batch, and finds each block's maximum.
using Loader = void (*)(const Walk& walk, const Batch& batch, const Transform& transform,
                        float* values, float* maxima);

template <DType kType, BlockLayout kLayout>
void load_plain(const Walk& walk, const Batch& batch, const Transform& /*transform*/,
                float* HWY_RESTRICT values, float* HWY_RESTRICT maxima) {
  constexpr bool kInPairs = kType == DType::bf16;
  const Index width = kLayout == BlockLayout::flat ? kRun : walk.width();
  const Index col_step = kLayout == BlockLayout::columns ? walk.step() : kInPairs ? 2 : 4;
  for (Index vector = 0; vector < batch.count; ++vector) {
    walk.prefetch(vector, 0);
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

template <DType kType, BlockLayout kLayout>
HWY_NOINLINE void load_transformed(const Walk& walk, const Batch& batch, const Transform& transform,
                                   float* HWY_RESTRICT values, float* HWY_RESTRICT maxima) {
  constexpr bool kInPairs = kType == DType::bf16;
  const Index width = walk.width();
  const Index col_step = kLayout == BlockLayout::columns ? walk.step()
                         : kType == DType::f32           ? 4
                                                         : 2;
  const Lane gain = splat(transform.gain);
  for (Index vector = 0; vector < batch.count; ++vector) {
    walk.prefetch(vector, 0);
    BlockWriter<kInPairs> out(values + vector * kLanes * (kInPairs ? width >> 1 : width));
    Lane runs[2 * kRun];  // of a block of 32
    FP4LAB_ROLLED for (Index col = 0; col < width; col += kRun) {
      Lane run[kRun];
      load_run<kType, kLayout>(batch.places[vector].start + col * col_step, opaque(walk.step()),
                               run);
      FP4LAB_UNROLLED for (Index i = 0; i < kRun; ++i) {
        run[i] = hn::Xor(run[i], splat(transform.signs[col + i]));
      }
      mix_vectors<kRun, kRun>(run);
      if (width == kRun) {
        FP4LAB_UNROLLED for (Index i = 0; i < kRun / 2; ++i) {
          out.put(i, run[2 * i] * gain, run[2 * i + 1] * gain);
        }
      } else {
        FP4LAB_UNROLLED for (Index i = 0; i < kRun; ++i) runs[col + i] = run[i];
      }
    }
    const Index joined = width - kRun;
    FP4LAB_ROLLED for (Index i = 0; i < joined; i += 2) {
      const Lane* low = runs + i;
      const Lane* high = low + kRun;
      out.put(i / 2, (low[0] + high[0]) * gain, (low[1] + high[1]) * gain);
      out.put((kRun + i) / 2, (low[0] - high[0]) * gain, (low[1] - high[1]) * gain);
    }
    store(out.maxima(), maxima + vector * kLanes);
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
