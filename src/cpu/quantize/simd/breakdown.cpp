// From marked errors to the sums of blocks, rows, columns and causes.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize/simd/breakdown.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <utility>

#include "cpu/quantize/simd/abreast-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Doubles load_wide(const float* from) {
  return hn::PromoteTo(kF64, hn::LoadU(hn::Half<Floats>(), from));
}

/// A product of two FP32 values is exact in FP64, so fusing the addition changes nothing.
struct Energies {
  Doubles signal;
  Doubles squared_error;

  HWY_INLINE Energies() : signal(hn::Zero(kF64)), squared_error(hn::Zero(kF64)) {}

  HWY_INLINE void add(Doubles value, Doubles error) {
    signal = hn::MulAdd(value, value, signal);
    squared_error = hn::MulAdd(error, error, squared_error);
  }

  HWY_INLINE void store(EnergyLanes& to, Index lane) const {
    store_lanes(signal, to.signal, lane);
    store_lanes(squared_error, to.squared_error, lane);
  }
};

/// The values and errors of kWide strips, transposed. A step is one of each from every strip.
struct Chunk {
  static constexpr Index kSteps = 16;

  alignas(64) float values[kSteps * kWide];
  alignas(64) float errors[kSteps * kWide];
  bool has_both_marks;  // on one value

  /// The order that takes the fewest shuffles.
  static constexpr Index place_of(Index step) { return ((step & 3) * 4 + (step >> 2)) * kWide; }
};

/// A chunk's part of the strips, as it is loaded: strip by strip.
using ChunkRows = Ints[Chunk::kSteps / 2];

HWY_INLINE void transpose_chunk(ChunkRows& rows, float* out) {
#if HWY_TARGET == HWY_AVX3
  const __m512i lower = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
  const __m512i upper = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
  transpose_fours(rows);
  transpose_fours(rows + 4);
  for (Index i = 0; i < 4; ++i) {
    float* to = out + Chunk::place_of(i);
    store_bytes(Ints{_mm512_permutex2var_epi64(rows[i].raw, lower, rows[4 + i].raw)}, to);
    store_bytes(Ints{_mm512_permutex2var_epi64(rows[i].raw, upper, rows[4 + i].raw)}, to + kLanes);
  }
#else
  static_assert(kLanes <= 8);
  for (Index half = 0; half < 2; ++half) {
    Ints four[4];
    for (Index i = 0; i < 4; ++i)
      four[i] = rows[i % kWide * (8 / kWide) + half * (4 / kWide) + i / kWide];
    transpose_fours(four);
    for (Index i = 0; i < 4; ++i) store_bytes(four[i], out + Chunk::place_of(8 * half + i));
  }
#endif
}

/// Reads kWide strips side by side.
class ChunkReader {
 public:
  /// The next is made before this one is read, so that no load waits for it.
  using Ring = Chunk[2];

  HWY_INLINE ChunkReader(const Strips& strips, Index lane, Ring& ring)
      : next_(strips.first), current_(&ring[0]), ahead_(&ring[1]) {
    for (Index i = 0; i < kWide; ++i)
      starts_[i] = std::min(lane + i, strips.count - 1) * strips.stride;
    read_ahead();
  }

  HWY_INLINE const Chunk& take() {
    std::swap(current_, ahead_);
    read_ahead();
    return *current_;
  }

 private:
  HWY_INLINE void read_ahead() {
    constexpr Index kVectors = Chunk::kSteps / kLanes;
    ChunkRows values;
    ChunkRows errors;
    Ints both = hn::Zero(kI32);
    for (Index i = 0; i < kWide * kVectors; ++i) {
      const Marks from = next_.from(starts_[i / kVectors] + i % kVectors * kLanes);
      values[i] = bits(load(from.values));
      errors[i] = bits(load(from.errors));
      both = hn::OrAnd(both, values[i], errors[i]);
    }
    ahead_->has_both_marks = !hn::AllFalse(kI32, both < hn::Zero(kI32));
    transpose_chunk(values, ahead_->values);
    transpose_chunk(errors, ahead_->errors);
    next_ = next_.from(Chunk::kSteps);
  }

  Index starts_[kWide] = {};
  Marks next_;
  Chunk* current_;
  Chunk* ahead_;
};

/// How much of the stretch from `first` lies within each lane's `size`.
HWY_INLINE Doubles part_within(Doubles size, Index first, Index length) {
  return hn::Min(hn::Max(size - hn::Set(kF64, static_cast<double>(first)), hn::Zero(kF64)),
                 hn::Set(kF64, static_cast<double>(length)));
}

/// `magnitude` is not negative.
HWY_INLINE Doubles larger_magnitude(Doubles magnitude, Doubles value) {
#if HWY_TARGET == HWY_AVX3
  constexpr int kLargerWithoutSign = 0b1011;
  return Doubles{_mm512_range_pd(magnitude.raw, value.raw, kLargerWithoutSign)};
#else
  return hn::Max(magnitude, hn::Abs(value));
#endif
}

struct Causes {
  Doubles rounding;
  Doubles flushing;
  Doubles clipping;
  Doubles both;

  HWY_INLINE void add(Doubles value, Doubles error) {
    const Doubles zero = hn::Zero(kF64);
    const Doubles within = hn::Max(error, zero);
    const Doubles beyond = hn::Min(error, zero);
    const Doubles flushed = hn::IfThenElseZero(value < zero, error);
    const Doubles kept = hn::Xor(error, flushed);
    rounding = hn::MulAdd(within, kept, rounding);
    clipping = hn::MulAdd(beyond, kept, clipping);
    flushing = hn::MulAdd(within, flushed, flushing);
    both = hn::MulAdd(beyond, flushed, both);
  }

  /// For values with one mark at most. A flushed value is as large as its error, so either mark
  /// cancels all the error's bits but the sign.
  HWY_INLINE void add_single(Doubles value, Doubles error) {
    const Doubles flushed = hn::Min(value, hn::Zero(kF64));
    const Doubles beyond = hn::Min(error, hn::Zero(kF64));
    flushing = hn::MulAdd(flushed, flushed, flushing);
    clipping = hn::MulAdd(beyond, beyond, clipping);
    const Doubles rounded = hn::Xor3(flushed, beyond, error);
    rounding = hn::MulAdd(rounded, rounded, rounding);
  }
};

/// Spares the divider where it can: a power of two is taken off the exponent.
HWY_INLINE Doubles mean_square(Doubles signal, Doubles size) {
  const auto size_bits = hn::BitCast(kU64, size);
  if (!hn::AllTrue(kU64, hn::ShiftLeft<12>(size_bits) == hn::Zero(kU64))) return signal / size;
  const auto one_bits = hn::BitCast(kU64, hn::Set(kF64, 1));
  return hn::BitCast(kF64, hn::BitCast(kU64, signal) + one_bits - size_bits);
}

/// The four slow operations of the divider are spread over the steps of a chunk, so that other work
/// goes between them. This does the one that belongs to `step`, if any.
HWY_INLINE void advance_figures(BlockLanes& block, Index lane, Index step) {
  const auto of = [&](const Abreast& lanes) HWY_ATTR { return load_lanes(lanes, lane); };
  if (step == 0) {
    const Doubles size = hn::Max(of(block.size), hn::Set(kF64, 1));
    store_lanes(hn::Sqrt(mean_square(of(block.energy.signal), size)), block.crest_factor, lane);
  } else if (step == 5) {
    store_lanes(of(block.energy.squared_error) / of(block.energy.signal), block.relative_error,
                lane);
  } else if (step == 9) {
    const auto counts = hn::Min(of(block.amax), of(block.size)) > hn::Zero(kF64);
    store_lanes(hn::IfThenElseZero(counts, of(block.amax) / of(block.crest_factor)),
                block.crest_factor, lane);
  } else if (step == 13) {
    store_lanes(hn::Sqrt(of(block.relative_error)), block.relative_error, lane);
  }
}

HWY_INLINE void find_lane_figures(BlockLanes& block, Index lane) {
#pragma GCC unroll 16
  for (Index step = 0; step < Chunk::kSteps; ++step) advance_figures(block, lane, step);
}

void find_figures(std::span<BlockLanes> blocks) {
  for (BlockLanes& block : blocks) {
    for (Index lane = 0; lane < kAbreast; lane += kWide) find_lane_figures(block, lane);
  }
}

void sum_lanes(const Strips& strips, Index lane, EnergyLanes* rows, BlockLanes* blocks,
               CauseLanes& by_cause) {
  const Doubles zero = hn::Zero(kF64);
  const Extent block = strips.block;
  const Index across = strips.blocks().cols;
  ChunkReader::Ring ring;
  ChunkReader reader(strips, lane, ring);
  const Chunk* chunk = nullptr;
  Index step = Chunk::kSteps;
  Causes causes = {zero, zero, zero, zero};
  BlockLanes* summed = nullptr;
  for (Index row = 0, place = strips.lead.rows; row < strips.extent.rows; ++row, ++place) {
    if (place == block.rows) {
      place = 0;
      blocks += across;
    }
    const Doubles height = part_within(load_lanes(strips.rows, lane), row - place, block.rows);
    Energies line;
    for (Index j = 0, col = 0; j < across; ++j) {
      BlockLanes& out = blocks[j];
      Energies sums;
      Doubles amax = zero;
      if (row > 0 && place > 0) {
        sums.signal = load_lanes(out.energy.signal, lane);
        sums.squared_error = load_lanes(out.energy.squared_error, lane);
        amax = load_lanes(out.amax, lane);
      }
      store_lanes(height * part_within(load_lanes(strips.cols, lane), col, block.cols), out.size,
                  lane);
      const Index end = std::min((j + 1) * block.cols - strips.lead.cols, strips.extent.cols);
      const auto add = [&](Index at, bool is_single) HWY_ATTR {
        const Doubles value = load_wide(chunk->values + Chunk::place_of(at));
        const Doubles error = load_wide(chunk->errors + Chunk::place_of(at));
        sums.add(value, error);
        line.add(value, error);
        amax = larger_magnitude(amax, value);
        is_single ? causes.add_single(value, error) : causes.add(value, error);
      };
      while (col < end) {
        if (step == Chunk::kSteps) {
          chunk = &reader.take();
          step = 0;
        }
        const Index steps = std::min(end - col, Chunk::kSteps - step);
        BlockLanes* const before = std::exchange(summed, nullptr);
        if (steps == Chunk::kSteps && !chunk->has_both_marks) {
#pragma GCC unroll 16
          for (Index i = 0; i < Chunk::kSteps; ++i) {
            if (before != nullptr) advance_figures(*before, lane, i);
            add(i, true);
          }
        } else {
          if (before != nullptr) find_lane_figures(*before, lane);
          for (Index i = step; i < step + steps; ++i) add(i, false);
        }
        step += steps;
        col += steps;
      }
      sums.store(out.energy, lane);
      store_lanes(amax, out.amax, lane);
      if (place + 1 == block.rows || row + 1 == strips.extent.rows) summed = &out;
    }
    line.store(rows[row], lane);
  }
  if (summed != nullptr) find_lane_figures(*summed, lane);
  store_lanes(causes.rounding, by_cause.rounding, lane);
  store_lanes(causes.flushing, by_cause.flushing, lane);
  store_lanes(causes.clipping, by_cause.clipping, lane);
  store_lanes(causes.both, by_cause.both, lane);
}

CauseLanes sum_strips(const Strips& strips, EnergyLanes* rows, BlockLanes* blocks) {
  if (round_up(strips.count, kWide) < kAbreast)
    std::fill_n(blocks, strips.blocks().size(), BlockLanes{});
  CauseLanes causes{};
  for (Index lane = 0; lane < strips.count; lane += kWide)
    sum_lanes(strips, lane, rows, blocks, causes);
  return causes;
}

/// The kLanes columns from `col`, whose totals `signal` and `squared_error` point to.
HWY_INLINE void add_column_vector(std::span<const Marks> strips, Extent extent, Index col,
                                  double* signal, double* squared_error) {
  Energies totals[2];
  for (Index half = 0; half < 2; ++half) {
    totals[half].signal = hn::LoadU(kF64, signal + half * kWide);
    totals[half].squared_error = hn::LoadU(kF64, squared_error + half * kWide);
  }
  const auto add_row = [](const Marks& row, Energies* sums) HWY_ATTR {
    sums[0].add(load_wide(row.values), load_wide(row.errors));
    sums[1].add(load_wide(row.values + kWide), load_wide(row.errors + kWide));
  };
  if (extent.rows == 1) {
    for (const Marks& strip : strips) {
      // The processor follows too few streams to fetch these by itself.
      for (const float* marks : {strip.values, strip.errors})
        prefetch_beyond(reinterpret_cast<const std::byte*>(marks + col), 128);
      add_row(strip.from(col), totals);
    }
  } else {
    for (const Marks& strip : strips) {
      Energies sums[2];
      for (Index at = col; at < extent.size(); at += extent.cols) add_row(strip.from(at), sums);
      for (Index half = 0; half < 2; ++half) {
        totals[half].signal = totals[half].signal + sums[half].signal;
        totals[half].squared_error = totals[half].squared_error + sums[half].squared_error;
      }
    }
  }
  for (Index half = 0; half < 2; ++half) {
    hn::StoreU(totals[half].signal, kF64, signal + half * kWide);
    hn::StoreU(totals[half].squared_error, kF64, squared_error + half * kWide);
  }
}

void add_columns(std::span<const Marks> strips, Extent extent, Index cols, double* signal,
                 double* squared_error) {
  Index col = 0;
  for (; col + kLanes <= cols; col += kLanes)
    add_column_vector(strips, extent, col, signal + col, squared_error + col);
  if (col == cols) return;
  double last[2][kLanes] = {};
  std::copy(signal + col, signal + cols, last[0]);
  std::copy(squared_error + col, squared_error + cols, last[1]);
  add_column_vector(strips, extent, col, last[0], last[1]);
  std::copy_n(last[0], cols - col, signal + col);
  std::copy_n(last[1], cols - col, squared_error + col);
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(sum_strips)
FP4LAB_DISPATCH(find_figures)
FP4LAB_DISPATCH(add_columns)
#endif
