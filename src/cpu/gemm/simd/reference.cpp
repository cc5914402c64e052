// The unquantized product, blocked for the caches. Each lane is one output, and adds its terms in
// the order of k. The product of two FP32 values is exact in FP64, so there it makes no difference
// whether a target fuses it with the addition.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/simd/reference.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <type_traits>
#include <utility>

#include "cpu/gemm/simd/native-inl.hpp"
#include "cpu/gemm/simd/reference.hpp"
#include "cpu/line_reader.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

constexpr Index kCacheLine = 64;
constexpr hn::ScalableTag<double> kF64;
using Doubles = hn::Vec<hn::ScalableTag<double>>;

// A patch of sums fills the registers: 24 of the 32 of AVX-512 and NEON, or 12 of 16.
constexpr bool kManyRegisters = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;
constexpr Index kRows = kManyRegisters ? 8 : 6;
constexpr Index kVectors = kManyRegisters ? 3 : 2;

constexpr Index kDepth = kFp32Run;
/// The packed rows of b take about half of the second-level cache.
constexpr Index kBlockBytes = (HWY_TARGET == HWY_AVX3 ? 576 : 192) << 10;

template <class T>
constexpr Index kPerVector = kLanes* Index{sizeof(float)} / Index{sizeof(T)};
/// a is packed row by row, with an odd number of cache lines to spread the rows over the sets.
template <class T>
constexpr Index kRowPitch = kDepth + kCacheLine / Index{sizeof(T)};
/// b is packed in panels of this many rows, side by side.
template <class T>
constexpr Index kPanelCols = kVectors* kPerVector<T>;

HWY_INLINE Doubles lower_doubles(Lane value) {
  return hn::PromoteTo(kF64, hn::LowerHalf(hn::Half<Floats>(), value));
}

HWY_INLINE Doubles upper_doubles(Lane value) {
  return hn::PromoteTo(kF64, hn::UpperHalf(hn::Half<Floats>(), value));
}

#if HWY_TARGET == HWY_SSE4
/// a + b, with the last bit set if that is inexact. Rounded again to FP32, it is the sum rounded
/// once: Boldo and Melquiond's rounding to odd. What the addition lost is Knuth's two-sum.
HWY_INLINE Doubles sum_rounded_to_odd(Doubles a, Doubles b) {
  const Doubles sum = a + b;
  const Doubles from_b = sum - a;
  // With terms from FP32, this neither overflows nor underflows. It is NaN if the sum is not
  // finite.
  const Doubles outward = ((a - (sum - from_b)) + (b - from_b)) * sum;
  const auto all_ones = [](hn::Mask<hn::ScalableTag<double>> mask)
                            HWY_ATTR { return hn::BitCast(kU64, hn::VecFromMask(kF64, mask)); };
  const auto toward_zero = hn::BitCast(kU64, sum) + all_ones(hn::Lt(outward, hn::Zero(kF64)));
  const auto inexact = hn::ShiftRight<63>(all_ones(hn::Gt(hn::Abs(outward), hn::Zero(kF64))));
  return hn::BitCast(kF64, hn::Or(toward_zero, inexact));
}

/// These processors have no fused multiply-add, and the C library's takes far longer than this.
HWY_INLINE Lane add_fused(Lane a, Lane b, Lane c) {
  const hn::Half<Floats> half;
  const Doubles lower = sum_rounded_to_odd(lower_doubles(a) * lower_doubles(b), lower_doubles(c));
  const Doubles upper = sum_rounded_to_odd(upper_doubles(a) * upper_doubles(b), upper_doubles(c));
  return hn::Combine(kF32, hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
}
#else
HWY_INLINE Lane add_fused(Lane a, Lane b, Lane c) {
  return fused_multiply_add(a, b, c);
}
#endif

/// A matrix whose columns are cut into panels of kWidth, each of them row-major.
template <class T, Index kWidth>
struct Packed {
  T* values;
  Index rows;

  [[nodiscard]] HWY_INLINE T* at(Index row, Index col) const {
    const auto panel = static_cast<Index>(static_cast<std::size_t>(col) / kWidth);
    return values + (panel * (rows - 1) + row) * kWidth + col;
  }

  HWY_INLINE void put(Lane value, Index row, Index col) const {
    if constexpr (std::is_same_v<T, float>) {
      store(value, at(row, col));
    } else {
      hn::Store(lower_doubles(value), kF64, at(row, col));
      hn::Store(upper_doubles(value), kF64, at(row, col + kLanes / 2));
    }
  }
};

/// Copies a rectangle of the reader's matrix, and pads both sides with zeros to whole vectors.
template <class T, Index kWidth>
void pack(const LineReader& reader, Rect rect, Packed<T, kWidth> out) {
  constexpr Index kPitch = kDepth + kCacheLine / Index{sizeof(float)};
  HWY_ALIGN float lines[kLanes * kPitch];
  const Rect source = reader.by_columns() ? rect.transposed() : rect;
  for (Index line = 0; line < source.rows; line += kLanes) {
    const Index count = std::min(kLanes, source.rows - line);
    for (Index first = 0; first < source.cols; first += kDepth) {
      const Index length = std::min(kDepth, source.cols - first);
      const Index pitch = round_up(length, kLanes) | kLanes;
      reader.read({source.row + line, source.col + first, count, length}, lines, pitch);
      std::fill(lines + count * pitch, lines + kLanes * pitch, 0.0F);
      if (reader.by_columns()) {
        for (Index at = 0; at < round_up(length, kLanes); at += 4) {
          Ints words[4];
          load_transposed(lines + at, pitch * Index{sizeof(float)}, words);
          for (Index i = 0; i < 4; ++i) out.put(floats(words[i]), first + at + i, line);
        }
      } else {
        for (Index at = 0; at < length; at += kLanes) {
          for (Index i = 0; i < kLanes; ++i)
            out.put(load(lines + i * pitch + at), line + i, first + at);
        }
      }
    }
  }
}

template <class T>
struct Patch {
  const T* a;
  const T* b;
  Index depth;
  double* sums;
  Index pitch;
  bool is_first;  // the sums hold nothing yet
  // To be prefetched: the next patch's sums, and a piece of the next rows of a.
  const double* next_sums;
  const T* next_a;
};

constexpr Index kStepsPerPrefetch = kDepth / 8;
template <class T>
constexpr Index kValuesAhead = 3 * kCacheLine / Index{sizeof(T)};

template <class T, Index kCount>
HWY_NOINLINE void advance(const Patch<T>& patch) {
  constexpr bool kInFp32 = std::is_same_v<T, float>;
  const hn::ScalableTag<T> tag;
  hn::Vec<decltype(tag)> sums[kRows][kCount];
  FP4LAB_UNROLLED for (Index i = 0; i < kRows; ++i) {
    FP4LAB_UNROLLED for (Index v = 0; v < kCount; ++v) {
      sums[i][v] = hn::Zero(tag);
      if constexpr (!kInFp32) {
        if (!patch.is_first)
          sums[i][v] = hn::LoadU(tag, patch.sums + i * patch.pitch + v * kPerVector<T>);
      }
    }
  }
  const T* a = patch.a;
  const T* b = patch.b;
  const Index pitch = patch.pitch;
  const T* const end = a + patch.depth;
  for (Index turn = 0; a < end; ++turn) {
    const double* next = patch.next_sums + std::min(turn, kRows - 1) * pitch;
    for (Index i = 0; i <= kPanelCols<T>; i += 8) __builtin_prefetch(next + i, 0, 2);
    for (Index i = 0; i < kValuesAhead<T>; i += kCacheLine / Index{sizeof(T)})
      __builtin_prefetch(patch.next_a + turn * kValuesAhead<T> + i, 0, 2);
    const T* const stop = a + std::min(kStepsPerPrefetch, end - a);
    for (; a < stop; ++a, b += kPanelCols<T>) {
      hn::Vec<decltype(tag)> right[kCount];
      FP4LAB_UNROLLED for (Index v = 0; v < kCount; ++v) {
        right[v] = hn::Load(tag, b + v * kPerVector<T>);
        if (kLanes == 16 || v == 0) __builtin_prefetch(b + 8 * kPanelCols<T> + v * kPerVector<T>);
      }
      FP4LAB_UNROLLED for (Index i = 0; i < kRows; ++i) {
        const auto left = hn::Set(tag, a[i * kRowPitch<T>]);
        FP4LAB_UNROLLED for (Index v = 0; v < kCount; ++v) {
          if constexpr (kInFp32) {
            sums[i][v] = add_fused(left, right[v], sums[i][v]);
          } else {
            sums[i][v] = hn::MulAdd(left, right[v], sums[i][v]);
          }
        }
      }
    }
  }
  double* const out = patch.sums;
  const bool is_first = patch.is_first;
  FP4LAB_UNROLLED for (Index i = 0; i < kRows; ++i) {
    FP4LAB_UNROLLED for (Index v = 0; v < kCount; ++v) {
      double* const at = out + i * pitch + v * kPerVector<T>;
      if constexpr (kInFp32) {
        const auto add = [is_first](Doubles run, double* to) HWY_ATTR {
          hn::StoreU((is_first ? hn::Zero(kF64) : hn::LoadU(kF64, to)) + run, kF64, to);
        };
        add(lower_doubles(sums[i][v]), at);
        add(upper_doubles(sums[i][v]), at + kLanes / 2);
      } else {
        hn::StoreU(sums[i][v], tag, at);
      }
    }
  }
}

/// With no more vectors than `extent` needs. Part of a vector or of the rows goes through a copy.
template <class T, Index kCount = kVectors>
HWY_INLINE void advance_within(Extent extent, Patch<T> patch) {
  constexpr Index kCols = kCount * kPerVector<T>;
  if constexpr (kCount > 1) {
    if (extent.cols <= kCols - kPerVector<T>) return advance_within<T, kCount - 1>(extent, patch);
  }
  if (extent == Extent{kRows, kCols}) return advance<T, kCount>(patch);
  double whole[kRows * kCols] = {};
  double* const sums = std::exchange(patch.sums, whole);
  const Index pitch = std::exchange(patch.pitch, kCols);
  for (Index i = 0; i < extent.rows && !patch.is_first; ++i)
    std::copy_n(sums + i * pitch, extent.cols, whole + i * kCols);
  advance<T, kCount>(patch);
  for (Index i = 0; i < extent.rows; ++i)
    std::copy_n(whole + i * kCols, extent.cols, sums + i * pitch);
}

template <class T>
void multiply_tile(const ReferenceTile& tile, Buffer<std::byte>& scratch) {
  constexpr Index kBlockCols = kBlockBytes / kDepth / Index{sizeof(T)};
  static_assert(kBlockCols % kPanelCols<T> == 0);
  const Rect& rect = tile.rect;
  const Index a_rows = std::max(round_up(rect.rows, kRows), round_up(rect.rows, kLanes));
  const Index b_rows = round_up(std::min(tile.depth, kDepth), kLanes);
  const Index b_cols = round_up(round_up(std::min(rect.cols, kBlockCols), kLanes), kPanelCols<T>);
  const std::size_t bytes = (a_rows * kRowPitch<T> + b_rows * b_cols) * sizeof(T);
  if (scratch.size() < bytes) scratch = Buffer<std::byte>(bytes);
  const Packed<T, kRowPitch<T>> a = {reinterpret_cast<T*>(scratch.data()), a_rows};
  const Packed<T, kPanelCols<T>> b = {a.at(a_rows, 0), b_rows};
  for (Index row = rect.rows; row < a_rows; ++row) std::fill_n(a.at(row, 0), b_rows, T{0});

  const LineReader left(tile.a.tensor, tile.a.transposed);
  const LineReader right(tile.b.tensor, !tile.b.transposed);
  for (Index k = 0; k < tile.depth; k += kDepth) {
    const Index depth = std::min(kDepth, tile.depth - k);
    pack(left, {rect.row, k, rect.rows, depth}, a);
    for (Index first = rect.col; first < rect.col_end(); first += kBlockCols) {
      const Index cols = std::min(kBlockCols, rect.col_end() - first);
      pack(right, {k, first, depth, cols}, b);
      for (Index row = 0; row < rect.rows; row += kRows) {
        double* const sums = &tile.sums.values[(rect.row + row) * tile.pitch + first];
        const T* next_a = a.at(row + kRows, 0);
        for (Index col = 0; col < cols; col += kPanelCols<T>, next_a += 8 * kValuesAhead<T>) {
          const Index next = col + kPanelCols<T> < cols ? col + kPanelCols<T> : kRows * tile.pitch;
          advance_within<T>({std::min(kRows, rect.rows - row), std::min(kPanelCols<T>, cols - col)},
                            {a.at(row, 0), b.at(0, col), depth, sums + col, tile.pitch,
                             k == 0 && !tile.sums.continues, sums + next, next_a});
        }
      }
    }
  }
}

void multiply_reference_tile(const ReferenceTile& tile, Buffer<std::byte>& scratch) {
  tile.sums.in_fp32_runs ? multiply_tile<float>(tile, scratch)
                         : multiply_tile<double>(tile, scratch);
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(multiply_reference_tile)
#endif
