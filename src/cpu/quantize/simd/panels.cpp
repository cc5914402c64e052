// From memory to E2M1 codes, with a block in each lane; quantize/panels.hpp explains why.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/panels.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cstring>

#include "cpu/quantize/simd/panel_loads-inl.hpp"
#include "cpu/quantize/simd/panels.hpp"
#include "cpu/quantize/simd/scale_rules-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

// Scanning

/// No result of the transform exceeds the gain times the sum of the block's magnitudes, and the
/// margin covers the roundings of both. So most blocks need no transform to rule them out.
template <DType kType, BlockLayout kLayout>
std::uint32_t scan_all(Walk& walk, const Transform& transform, std::uint32_t largest) {
  constexpr float kMargin = 1 + 0x1p-16F;
  const Index col_step = kLayout == BlockLayout::columns ? walk.step()
                         : kType == DType::f32           ? 4
                                                         : 2;
  const Index width = walk.width();
  Loaded loaded;
  Batch doubtful = {};
  while (walk.advance() && largest < kExponentMask) {
    const Batch& batch = walk.batch();
    doubtful.count = 0;
    for (Index vector = 0; vector < batch.count; ++vector) {
      walk.prefetch(vector, 0);
      Lane sums[4] = {splat(0), splat(0), splat(0), splat(0)};
      FP4LAB_ROLLED for (Index col = 0; col < width; col += kRun) {
        Lane run[kRun];
        load_run<kType, kLayout>(batch.places[vector].start + col * col_step, opaque(walk.step()),
                                 run);
        FP4LAB_UNROLLED for (Index i = 0; i < kRun; ++i) sums[i % 4] =
            sums[i % 4] + hn::Abs(run[i]);
      }
      walk.prefetch(vector, 1);
      const Lane bound =
          ((sums[0] + sums[1]) + (sums[2] + sums[3])) * splat(kMargin) * splat(transform.gain);
      doubtful.places[doubtful.count] = batch.places[vector];
      doubtful.count += hn::AllTrue(kF32, bound <= floats(splat_bits(largest))) ? 0 : 1;
    }
    if (doubtful.count == 0) continue;
    load_transformed<kType, kLayout>(walk, doubtful, transform, false, loaded.values,
                                     loaded.factors);
    largest = largest_lane(loaded.raise(splat_bits(largest), doubtful.count));
  }
  return largest;
}

std::uint32_t scan_panels(const Panels& panels, std::uint32_t largest) {
  Walk walk(panels, 0, 0);
  const bool is_f32 = panels.source.dtype == DType::f32;
  const auto scan = walk.layout() == BlockLayout::columns
                        ? (is_f32 ? scan_all<DType::f32, BlockLayout::columns>
                                  : scan_all<DType::bf16, BlockLayout::columns>)
                        : (is_f32 ? scan_all<DType::f32, BlockLayout::rows>
                                  : scan_all<DType::bf16, BlockLayout::rows>);
  return scan(walk, Transform(*panels.transform, panels.source.dtype), largest);
}

// Scales

/// Gives each row of a square block the block's maximum.
HWY_INLINE void share_maxima(Index rows, Index height, float* maxima) {
  for (float* const end = maxima + rows; maxima < end; maxima += height) {
    Ints largest = hn::Zero(kI32);
    for (Index i = 0; i < height; i += kLanes) largest = hn::Max(largest, bits(load(maxima + i)));
    for (Index i = 0; i < height; i += kLanes)
      store(floats(hn::MaxOfLanes(kI32, largest)), maxima + i);
  }
}

/// Stores the scales, and replaces the maxima, or the scales that a search found, by the factors.
HWY_NOINLINE void scale_batch(const Batch& batch, const PanelRounding& rounding, Index height,
                              float* HWY_RESTRICT factors, std::uint8_t* HWY_RESTRICT scales) {
  const Arithmetic with = *rounding.with;  // a copy, which no store can change
  const TensorScale own = {splat(rounding.tensor_scale.amax), splat(rounding.tensor_scale.encode),
                           splat(rounding.tensor_scale.decode)};
  const Index vectors = batch.count;
  const Index rows = vectors * kLanes;
  if (height > 1) share_maxima(rows, height, factors);
  // Short loops, which the compiler can make once for each rule.
  if (numeric::gives_powers_of_two(with.rule)) {
    for (Index i = 0; i < rows; i += kLanes)
      store(power_of_two_scale(with, load(factors + i), own), factors + i);
  } else if (!numeric::searches_scales(with.rule)) {
    for (Index i = 0; i < rows; i += kLanes)
      store(wanted_scale(with, load(factors + i), own), factors + i);
    for (Index i = 0; i < rows; i += kLanes)
      store(rounded_scale(with, load(factors + i)), factors + i);
  }
  const hn::Rebind<std::uint8_t, Floats> bytes;
  const auto shift = static_cast<int>(hwy::Num0BitsBelowLS1Bit_Nonzero64(height));
  FP4LAB_ROLLED for (Index vector = 0; vector < vectors; ++vector) {
    const Lane scale = load(factors + vector * kLanes);
    store(element_factor(with, scale, own), factors + vector * kLanes);
    const Ints code =
        is_wide(with.scale) ? hn::ShiftRight<23>(bits(scale)) : rounded_code(with.scale, scale);
    std::uint8_t* const out = scales + (batch.places[vector].row >> shift);
    if (height > 1) {
      *out = static_cast<std::uint8_t>(hn::GetLane(code));
    } else {
      hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(kU32, code)), bytes, out);
    }
  }
}

// Random numbers

using Longs = hn::Vec<hn::Repartition<std::uint64_t, Floats>>;

HWY_INLINE Longs splat_low(std::uint32_t word) {
  return hn::BitCast(kU64, splat_bits(word));
}

HWY_INLINE Longs low_product(Longs value, std::uint32_t multiplier) {
  return hn::MulEven(hn::BitCast(kU32, value), hn::Set(kU32, multiplier));
}

/// The low words of the even lanes' numbers and of the odd ones', in turn; or their high words.
template <bool kHigh>
HWY_INLINE Ints join_words(Longs even, Longs odd) {
#if HWY_TARGET == HWY_AVX3
  return Ints{kHigh ? _mm512_mask_shuffle_epi32(odd.raw, 0x5555, even.raw, _MM_PERM_CDAB)
                    : _mm512_mask_shuffle_epi32(even.raw, 0xAAAA, odd.raw, _MM_PERM_CDAB)};
#else
  return hn::OddEven(hn::BitCast(kI32, kHigh ? odd : hn::ShiftLeft<32>(odd)),
                     hn::BitCast(kI32, kHigh ? hn::ShiftRight<32>(even) : even));
#endif
}

/// Philox with each word in the low half of 64 bits, where it needs no shuffles.
class RandomWords {
 public:
  /// A round waits for its products, so there must be other work. Few registers leave no room.
  static constexpr Index kAtOnce = kLanes == 16 ? 2 : 1;

  HWY_NOINLINE explicit RandomWords(const PanelRounding& rounding) : stream_(rounding.stream) {
    for (std::uint32_t round = 0; round < numeric::kPhiloxRounds; ++round) {
      keys_[round][0] =
          splat_low(numeric::low_half(rounding.seed) + round * numeric::kPhiloxKeyStep0);
      keys_[round][1] =
          splat_low(numeric::high_half(rounding.seed) + round * numeric::kPhiloxKeyStep1);
    }
    for (Index i = 0; i < kLanes; ++i) offsets_[i / 2 + i % 2 * kLanes / 2] = i * rounding.row_runs;
  }

  /// The four words of a run in each lane's row, for each of kAtOnce runs.
  HWY_INLINE void draw(const std::uint64_t* first_runs, Ints* words) const {
    Longs state[2 * kAtOnce][4];  // of the even lanes, and of the odd ones
    FP4LAB_UNROLLED for (Index i = 0; i < 2 * kAtOnce; ++i) {
      state[i][0] =
          hn::Set(kU64, first_runs[i / 2]) + hn::LoadU(kU64, offsets_ + i % 2 * kLanes / 2);
      state[i][1] = hn::ShiftRight<32>(state[i][0]);
      state[i][2] = splat_low(numeric::low_half(stream_));
      state[i][3] = splat_low(numeric::high_half(stream_));
    }
    FP4LAB_UNROLLED for (int round = 0; round < kLast; ++round) {
      FP4LAB_UNROLLED for (auto& c : state) {
        const Longs first = low_product(c[0], numeric::kPhiloxMultiplier0);
        const Longs second = low_product(c[2], numeric::kPhiloxMultiplier1);
        c[0] = hn::Xor3(hn::ShiftRight<32>(second), c[1], keys_[round][0]);
        c[1] = second;
        c[2] = hn::Xor3(high_to_low(first), c[3], keys_[round][1]);
        c[3] = first;
      }
    }
    // The last round joins the lanes first, and so mixes both kinds at once.
    FP4LAB_UNROLLED for (Index i = 0; i < 2 * kAtOnce; i += 2) {
      FP4LAB_UNROLLED for (Index side = 0; side < 2; ++side, words += 2) {
        const std::uint32_t multiplier =
            side == 0 ? numeric::kPhiloxMultiplier1 : numeric::kPhiloxMultiplier0;
        const Longs even = low_product(state[i][2 - 2 * side], multiplier);
        const Longs odd = low_product(state[i + 1][2 - 2 * side], multiplier);
        words[0] = hn::Xor3(join_words<true>(even, odd),
                            join_words<false>(state[i][2 * side + 1], state[i + 1][2 * side + 1]),
                            hn::BitCast(kI32, keys_[kLast][side]));
        words[1] = join_words<false>(even, odd);
      }
    }
  }

 private:
  static constexpr int kLast = numeric::kPhiloxRounds - 1;

  /// A shuffle, which leaves the port of shifts and products free.
  static HWY_INLINE Longs high_to_low(Longs value) {
    return hn::BitCast(kU64, hn::Shuffle2301(hn::BitCast(kU32, value)));
  }

  Longs keys_[numeric::kPhiloxRounds][2];
  std::uint64_t offsets_[kLanes];
  std::uint64_t stream_;
};

/// The 16-bit numbers of the four elements that a word serves, as `numeric::random_share` has them.
HWY_INLINE void share_word(Ints word, Ints* shares) {
  constexpr std::uint8_t kNone = 0x80;
  static constexpr auto kPair = [](std::uint8_t low, std::uint8_t high) {
    ByteTable table{};
    for (int i = 0; i < 16; ++i) {
      table.entries[i] = static_cast<std::uint8_t>(i % 4 > 1    ? kNone
                                                   : i % 4 == 0 ? i + low
                                                                : i - 1 + high);
    }
    return widened(table);
  };
  static constexpr WideTable kPairs[4] = {kPair(0, 2), kPair(2, 0), kPair(1, 3), kPair(3, 1)};
  const Bytes bytes = hn::BitCast(kU8, word);
  const Bytes reversed = reverse_bits_of_bytes(bytes);
  FP4LAB_UNROLLED for (Index i = 0; i < 4; ++i) {
    shares[i] =
        hn::BitCast(kI32, hn::TableLookupBytesOr0(i % 2 == 0 ? bytes : reversed, kPairs[i].load()));
  }
}

// Encoding

/// E2M1's ties are BF16 values with a last bit of 0. So a value keeps its code if it is cut to
/// BF16, and that bit is set for anything cut off. The cells follow from the least magnitude of
/// each code: 0x3E81, 0x3F40, 0x3FA1, 0x3FE0, 0x4021, 0x4060 and 0x40A1.
HWY_INLINE Halves nearest_codes(Lane even, Lane odd, Halves& signs) {
  static constexpr WideTable kDrops = widened({0, 0, 64, 127, 128, 160, 159, 160, 159, 160, 192});
  signs = upper_halves(bits(even), bits(odd));
  const Halves is_cut = hn::Min(lower_halves(bits(even), bits(odd)), hn::Set(kU16, 1));
  return code_by_cells(hn::OrAnd(is_cut, signs, hn::Set(kU16, 0x7FFF)), hn::Set(kU16, 0x3E81 - 64),
                       halves(kDrops.load()));
}

/// The bits of large + small, rounded toward zero, for large >= small >= 0.
HWY_INLINE Ints add_toward_zero(Lane large, Lane small) {
#if HWY_TARGET == HWY_AVX3
  return Ints{_mm512_castps_si512(_mm512_maskz_add_round_ps(
      0xFFFF, large.raw, small.raw, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC))};
#else
  const Lane sum = large + small;
  return bits(sum) + bits(hn::VecFromMask(kF32, sum - large > small));
#endif
}

/// What `stochastic_code` gives for code 0.
constexpr std::uint16_t kCodeOfOne = 127 << 1;

/// m + max(m, 1) has the code as its exponent and first mantissa bit, and the code's fraction
/// below. Z is whole, so cutting that to 16 bits cannot change whether adding Z carries. The code
/// is left in the upper half, and does not saturate.
HWY_INLINE Ints stochastic_code(Lane magnitude, Ints share) {
  return hn::ShiftRight<6>(add_toward_zero(larger(magnitude, splat(1)), magnitude)) + share;
}

/// The packed codes of eight values of each block.
template <bool kInPairs, bool kStochastic, bool kDivides>
HWY_INLINE Ints encode_word(const float* values, Lane factors, const Ints* random) {
  static constexpr WideTable kByBlock =
      widened({0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
  Halves codes[4];
  Halves signs[4];
  Ints shares[4];
  FP4LAB_UNROLLED for (Index i = 0; i < 4; ++i) {
    Lane even;
    Lane odd;
    signs[i] = load_pair<kInPairs, kStochastic>(values, i, even, odd);
    even = kDivides ? even / factors : even * factors;
    odd = kDivides ? odd / factors : odd * factors;
    if constexpr (kStochastic) {
      if (i % 2 == 0) share_word(random[i / 2], shares);
      codes[i] = upper_halves(stochastic_code(even, shares[i % 2 * 2]),
                              stochastic_code(odd, shares[i % 2 * 2 + 1])) -
                 hn::Set(kU16, kCodeOfOne);
    } else {
      codes[i] = nearest_codes(even, odd, signs[i]);
    }
  }
  return hn::BitCast(kI32,
                     hn::TableLookupBytes(pack_codes<kStochastic>(codes, signs), kByBlock.load()));
}

/// Stores the words of each vector of blocks, one after the other.
using Encoder = void (*)(const Walk& walk, const RandomWords& draws, const Loaded& loaded,
                         Ints* words);

template <bool kInPairs, bool kStochastic, bool kDivides>
void encode_batch(const Walk& walk, const RandomWords& draws, const Loaded& loaded,
                  Ints* HWY_RESTRICT words) {
  constexpr Index kWordValues = (kInPairs ? 4 : 8) * kLanes;
  const Batch& batch = walk.batch();
  const int shift = walk.width() == kRun ? 0 : 1;
  const Index runs = batch.count << shift;
  Ints random[4 * 2 * kBatchRows / kLanes];
  if constexpr (kStochastic) {
    FP4LAB_ROLLED for (Index run = 0; run < runs; run += RandomWords::kAtOnce) {
      std::uint64_t first[RandomWords::kAtOnce];
      FP4LAB_UNROLLED for (Index i = 0; i < RandomWords::kAtOnce; ++i) {
        first[i] = batch.places[(run + i) >> shift].run + ((run + i) & shift);
        // Here it holds up no loads.
        if (((run + i) & shift) == 0) walk.prefetch((run + i) >> shift, 0);
      }
      draws.draw(first, random + 4 * run);
    }
  }
  const Index vectors = batch.count;
  for (Index vector = 0, i = 0; vector < vectors; ++vector) {
    walk.prefetch(vector, 1);
    const Lane factors = load(loaded.factors + vector * kLanes);
    const Index end = i + (2 << shift);
    do {
      FP4LAB_UNROLLED for (Index half = 0; half < 2; ++half, ++i) {
        words[i] = encode_word<kInPairs, kStochastic, kDivides>(loaded.values + i * kWordValues,
                                                                factors, random + 2 * i);
      }
    } while (i < end);
  }
}

template <bool kInPairs>
Encoder encoder_for(const Arithmetic& with) {
  if (with.rounding == Rounding::stochastic)
    return with.divides ? encode_batch<kInPairs, true, true> : encode_batch<kInPairs, true, false>;
  return with.divides ? encode_batch<kInPairs, false, true> : encode_batch<kInPairs, false, false>;
}

/// A row has kCount words.
template <Index kCount>
HWY_INLINE void store_batch(const Batch& batch, const Ints* words, const PanelResults results) {
  const Index vectors = batch.count;
  for (Index vector = 0; vector < vectors; ++vector, words += kCount) {
    const Index row = batch.places[vector].row;
    if (results.word_pitch != 0) {
      for (Index i = 0; i < kCount; ++i) {
        store_bytes(words[i], results.codes + i * results.word_pitch + 4 * row);
      }
      continue;
    }
    std::int32_t rows[kCount * kLanes];
    if constexpr (kCount == 2) {
      hn::StoreInterleaved2(words[0], words[1], kI32, rows);
    } else {
      hn::StoreInterleaved4(words[0], words[1], words[2], words[3], kI32, rows);
    }
    Ints ordered[kCount];
    FP4LAB_UNROLLED for (Index i = 0; i < kCount; ++i) ordered[i] =
        hn::LoadU(kI32, rows + i * kLanes);
    store_results(ordered, kCount, results.codes + 4 * kCount * row, results.streams);
  }
}

std::uint32_t quantize_panels(const Panels& panels, const PanelRounding& rounding,
                              const PanelResults& results) {
  const Arithmetic& with = *rounding.with;
  const bool in_pairs = panels.source.dtype == DType::bf16;
  const Index width = panels.block.cols;
  Walk walk(panels, rounding.first_run, rounding.row_runs);
  const Transform transform(*panels.transform, panels.source.dtype);
  const RandomWords draws(rounding);
  const Loader load_batch =
      (in_pairs ? loader_for<DType::bf16> : loader_for<DType::f32>)(walk.layout(),
                                                                    panels.transform->size > 0);
  const Encoder encode = in_pairs ? encoder_for<true>(with) : encoder_for<false>(with);
  Loaded loaded;
  Ints words[4 * kBatchRows / kLanes];
  Ints largest = hn::Zero(kI32);
  Index asked = 0;
  while (walk.advance()) {
    const Batch& batch = walk.batch();
    load_batch(walk, batch, transform, with.rounding != Rounding::stochastic, loaded.values,
               loaded.factors);
    largest = loaded.raise(largest, batch.count);
    if (!hn::AllTrue(kI32, largest < splat_bits(kExponentMask))) break;
    if (numeric::searches_scales(with.rule)) {
      simd::search_panels(with, rounding.tensor_scale, {loaded.values, batch.count * kLanes, width},
                          in_pairs, loaded.factors);
    }
    scale_batch(batch, rounding, panels.block.rows, loaded.factors, results.scales);
    for (const Index end = std::min(asked + batch.count, results.later.count); asked < end;
         ++asked) {
      prefetch_beyond<2>(results.later.start, asked * results.later.stride);
    }
    encode(walk, draws, loaded, words);
    width == kRun ? store_batch<2>(batch, words, results) : store_batch<4>(batch, words, results);
  }
  return largest_lane(largest);
}

// Storing

/// Transposes kSquares squares side by side at a time.
template <Index kSquares, class Tag>
HWY_INLINE void store_squares(Tag tag, const std::uint8_t* in, Index in_pitch, Extent extent,
                              std::uint8_t* out, Index out_pitch, bool streams) {
  constexpr Index kSide = hn::MaxLanes(Tag());
  constexpr Index kBytes = sizeof(hn::TFromD<Tag>);
  for (Index row = 0; row < extent.rows; row += kSide) {
    const Index whole = row + kSide <= extent.rows ? round_down(extent.cols, kSquares * kSide) : 0;
    for (Index col = 0; col < whole; col += kSquares * kSide) {
      hn::Vec<Tag> rows[kSide][kSquares];
      FP4LAB_ROLLED for (Index j = 0; j < kSquares; ++j) {
        hn::Vec<Tag> square[kSide];
        FP4LAB_UNROLLED for (Index i = 0; i < kSide; ++i) {
          square[i] = load_bytes(tag, in + (col + j * kSide + i) * in_pitch + row * kBytes);
        }
        unshuffle<kSide>(tag, square);
        FP4LAB_UNROLLED for (Index i = 0; i < kSide; ++i) rows[i][j] = square[i];
      }
      FP4LAB_ROLLED for (Index i = 0; i < kSide; ++i) {
        store_results(rows[i], kSquares, out + (row + i) * out_pitch + col * kBytes, streams);
      }
    }
    for (Index i = row; i < std::min(row + kSide, extent.rows); ++i) {
      for (Index col = whole; col < extent.cols; ++col) {
        std::memcpy(out + i * out_pitch + col * kBytes, in + col * in_pitch + i * kBytes, kBytes);
      }
    }
  }
}

void store_columns(const std::uint8_t* in, Index in_pitch, Extent extent, Index item_bytes,
                   std::uint8_t* out, Index out_pitch, bool streams) {
  if (item_bytes == 4)
    return store_squares<16 / kLanes>(kU32, in, in_pitch, extent, out, out_pitch, streams);
  store_squares<1>(hn::Full128<std::uint8_t>(), in, in_pitch, extent, out, out_pitch, streams);
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(scan_panels)
FP4LAB_DISPATCH(quantize_panels)
FP4LAB_DISPATCH(store_columns)
#endif
