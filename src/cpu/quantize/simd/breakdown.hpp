// The vector kernels that say where a tensor's error comes from. kernels.hpp gives the rules.
//
// The sums of a block, a row or a cause take their terms one by one, so that no instruction set can
// change them. A vector therefore holds one value from each of several strips of the tensor.
#pragma once

#include <array>
#include <bit>
#include <span>

#include "cpu/quantize/simd/kernels.hpp"

namespace fp4lab::detail::simd {

/// The magnitudes of values and of their errors. The spare signs give each error's cause: a value
/// is negative if it decodes to zero, and an error if its value lay beyond the largest code.
struct Marks {
  float* values = nullptr;
  float* errors = nullptr;

  [[nodiscard]] Marks from(Index first) const { return {values + first, errors + first}; }
};

// errors.cpp

/// A round trip reads at most this many values at a time.
inline constexpr Index kTripStep = 16;

extern void (&mark_errors)(const float* values, const float* scaled, const float* decoded,
                           Index count, float clipping_threshold, Marks out);

/// Where a round trip leaves its marks, and what goes on from one strip to the next.
struct TripOutput {
  Marks marks;
  /// Unless null, it moves past the codes of a signed 4-bit float. They come in no particular
  /// order, with up to kMostSpareCodes zeros among them.
  std::uint8_t* codes = nullptr;
  Prefetcher next;
};
inline constexpr Index kMostSpareCodes = 8 * kTripStep;

struct TripErrors {
  Errors errors;
  double second_squared_error = 0;  // not finite if a value overflows
};

/// `round_trip_errors`, with that output too. A second trip to the same grid divides by `scales`
/// and multiplies back, which keeps the divider busy beside the other units. They have the shift of
/// `trip.decode`.
extern TripErrors (&mark_round_trip)(const RoundTrip& trip, const float* scales,
                                     const float* values, Index count, TripOutput& out);

// breakdown.cpp

/// How many strips are summed side by side.
inline constexpr Index kAbreast = 8;
using Abreast = std::array<double, kAbreast>;

struct EnergyLanes {
  Abreast signal;
  Abreast squared_error;
};

struct BlockLanes {
  EnergyLanes energy;
  Abreast amax;
  Abreast size;  // in values; 0 where there is no block
  /// The figures. They do not count if the first is 0, as for no block or one that is all zero.
  Abreast crest_factor;
  Abreast relative_error;
};

struct CauseLanes {
  Abreast rounding;
  Abreast flushing;
  Abreast clipping;
  Abreast both;  // under a scale that became zero
};

/// Strips of one size, padded with zeros, whose blocks begin at the same places.
struct Strips {
  Marks first;
  Index stride = 0;
  Index count = 0;  // at most kAbreast
  Extent extent;
  Extent block;
  Extent lead;     // the part of the first block that lies before a strip
  Abreast rows{};  // each strip's own extent, which gives the sizes of whole blocks
  Abreast cols{};

  [[nodiscard]] Extent blocks() const {
    return {ceil_div(lead.rows + extent.rows, block.rows),
            ceil_div(lead.cols + extent.cols, block.cols)};
  }
};

/// `rows` has an item for each row of `extent`, and `blocks` for each of `blocks()`.
extern CauseLanes (&sum_strips)(const Strips& strips, EnergyLanes* rows, BlockLanes* blocks);

/// For blocks that were put together from parts.
extern void (&find_figures)(std::span<BlockLanes> blocks);

/// Sums each of the first `cols` columns of a strip, and adds that to the column's total, for one
/// strip after another.
extern void (&add_columns)(std::span<const Marks> strips, Extent extent, Index cols, double* signal,
                           double* squared_error);

// tallies.cpp

/// A figure's bin is its exponent and its first seven mantissa bits. The first bin and the last
/// take what lies beyond them.
struct FigureBins {
  static constexpr double kLowest = 0x1p-32;
  static constexpr double kBeyond = 0x1p32;
  static constexpr int kDroppedBits = 45;
  static constexpr Index kFirst = std::bit_cast<Index>(kLowest) >> kDroppedBits;
  static constexpr Index kCount = (std::bit_cast<Index>(kBeyond) >> kDroppedBits) - kFirst;
};

/// The most items of `tally_blocks`.
inline constexpr Index kMostBlockLanes = 256;

struct FigureTally {
  std::int64_t* bins = nullptr;  // with one to spare
  /// Receives numbers whose exact sum is that of the figures: at most one a block, and 2 kAbreast.
  double* addends = nullptr;
  Index addend_count = 0;
  double min = 0;
  double max = 0;
};

/// Adds the figures, and says how many blocks have them.
extern Index (&tally_blocks)(std::span<const BlockLanes> blocks, FigureTally& crest_factor,
                             FigureTally& block_error);

/// The first item from `first` on with a squared error of at least `least`, or else their number.
extern Index (&find_error)(std::span<const BlockLanes> blocks, Index first, double least);

struct UnfitScales {
  Index underflowed = 0;
  Index saturated = 0;
};

/// Among exactly `count` blocks, less those that are all zero.
extern UnfitScales (&count_unfit_scales)(const numeric::Arithmetic& with, const float* amax,
                                         const TensorScales& tensor_scale, Index count);

/// Adds to the 16 `counts` the codes in exactly `bytes` bytes, without slack.
extern void (&count_nibbles)(const std::uint8_t* packed, Index bytes, std::int64_t* counts);

}  // namespace fp4lab::detail::simd
