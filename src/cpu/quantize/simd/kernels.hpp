// The vector kernels, each dispatched at run time to the best instruction set: they are
// references that FP4LAB_DISPATCH defines.
//
// They work on flat arrays in a tile's scratch memory. Unless a comment says otherwise, a `count`
// is rounded up to kBatch, and an array has kSlack items to spare beyond that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "fp4lab/tensor.hpp"
#include "numeric/arithmetic.hpp"
#include "numeric/hadamard.hpp"
#include "numeric/philox.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail::simd {

inline constexpr Index kBatch = 64;
inline constexpr Index kSlack = 256;
/// Few kernels use more lanes, so a factor can be broadcast when it serves this many values.
inline constexpr Index kMostLanes = 8;

/// A factor for each value: value i takes `factors[i >> shift]`. The shift is 0, or at least 3.
struct Spread {
  const float* factors = nullptr;
  int shift = 0;
};

/// One factor for all.
inline Spread uniform(const float& factor) {
  return {&factor, 40};
}

/// Evenly spaced runs of bytes, in memory of any alignment and without slack.
struct Lines {
  const std::byte* start = nullptr;
  Index count = 0;
  Index bytes = 0;
  Index stride = 0;
};

/// Asks for the next tile's memory a little at a time, so that it arrives during this one's work.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const Lines& lines, Index value_bytes) : rest_(lines), pace_(value_bytes / 2) {}

  /// To be called once for every 32 values processed.
  void step() {
    constexpr Index kCacheLine = 64;
    for (Index i = 0; i < pace_ && rest_.count > 0; ++i) {
      // The end of each piece: an unaligned start shares its cache line with the tile before.
      __builtin_prefetch(rest_.start + done_ + (kCacheLine - 1), 0, 2);
      done_ += kCacheLine;
      if (done_ < rest_.bytes) continue;
      done_ = 0;
      if (--rest_.count > 0) rest_.start += rest_.stride;
    }
  }

 private:
  Lines rest_;
  Index pace_ = 0;
  Index done_ = 0;
};

/// A prefetch never faults, but a pointer must not leave its array; so this adds as integers.
/// Unless it is inlined at once, GCC may take it for a function without effect, and drop the call.
template <int kLocality = 3>
[[gnu::always_inline]] inline void prefetch_beyond(const std::byte* from, Index bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(from) + bytes),
                     0, kLocality);
}

// load.cpp

/// Line i goes to `out + i * pitch`, as FP32, with zeros up to the pitch.
extern void (&widen)(const Lines& lines, DType dtype, float* out, Index pitch);
/// The bits of the largest magnitude as FP32; NaN and infinity win. Not for F64.
extern std::uint32_t (&largest_stored_bits)(const Lines& lines, DType dtype);
/// Works in squares of kMostLanes, so both arrays must have room for the rounded-up extent.
extern void (&transpose)(const float* in, Index in_pitch, Extent extent, float* out,
                         Index out_pitch);

// hadamard.cpp. `count` is a whole number of runs.

extern void (&hadamard_forward)(const numeric::Hadamard& transform, float* values, Index count,
                                Prefetcher next);
extern void (&hadamard_inverse)(const numeric::Hadamard& transform, float* values, Index count);
/// The forward transform down the columns, which needs no shuffles. `extent` holds whole runs of
/// rows and whole vectors of columns.
extern void (&hadamard_down)(const numeric::Hadamard& transform, float* values, Extent extent,
                             Prefetcher next);

// blocks.cpp. Maxima compare magnitudes as integers, so NaN and infinity win.

/// The maxima of exactly `count` adjacent runs of `width` values. Returns the largest one's bits.
extern std::uint32_t (&run_maxima)(const float* values, Index count, Index width, float* out);
inline std::uint32_t largest_bits(const float* values, Index count) {
  float unused[kMostLanes];
  return run_maxima(values, 1, count, unused);
}
/// The maximum of each of `extent.cols` columns.
extern void (&column_maxima)(const float* values, Extent extent, float* out);
/// Exactly `count` values, each `times` over.
extern void (&repeat)(const float* values, Index count, Index times, float* out);
/// Cuts exactly `count` adjacent segments of `width` into runs of 16, and sums each in order.
extern void (&run_sums)(const float* values, Index count, Index width, float* out);

// scales.cpp

/// The tensor scale: one for every block, or else the first for all.
struct TensorScales {
  const float* amax = nullptr;
  const float* encode = nullptr;
  const float* decode = nullptr;
  bool per_block = false;
};

extern void (&block_scales)(const numeric::Arithmetic& with, const float* amax,
                            const TensorScales& tensor_scales, Index count, float* scales,
                            float* factors);
extern void (&candidate_scales)(const numeric::Arithmetic& with, const float* amax,
                                const TensorScales& tensor_scales, int place, Index count,
                                float* scales);
extern void (&element_factors)(const numeric::Arithmetic& with, const float* scales,
                               const TensorScales& tensor_scales, Index count, float* factors);
extern void (&decode_factors)(const numeric::Arithmetic& with, numeric::Decoder decoder,
                              const float* scales, const TensorScales& tensor_scales, Index count,
                              float* factors);
extern void (&error_weights)(const numeric::Arithmetic& with, const float* amax, Index count,
                             float* weights);

// elements.cpp. `out` may be `values`.

extern void (&multiply)(const float* values, Spread spread, Index count, float* out);
extern void (&divide)(const float* values, Spread spread, Index count, float* out);
/// Replaces `decoded` by the square, or the magnitude, of (decoded - value) * weight.
extern void (&weigh_errors)(const float* values, Spread weights, bool square, Index count,
                            float* decoded);
/// `random` holds a share of [0, 1) for each value, and is read under stochastic rounding only.
extern void (&round_values)(const numeric::Grid& grid, numeric::Rounding rounding,
                            const float* values, const float* random, Index count, float* out,
                            Prefetcher next);
/// ggml's search for the nearest E2M1 value.
extern void (&search_elements)(const float* values, Spread scales, Index count, float* out,
                               Prefetcher next);
/// Gives every exact zero the sign of `zero`.
extern void (&set_zero_signs)(float* values, Index count, float zero);

// codes.cpp. Codes take `code_bits` each: 4, 8 or 16.

/// Rounds value * factor to nearest even; the shift must not be 0. BF16 and E8M0 values must be
/// exact already.
extern void (&encode)(const numeric::Grid& grid, const float* values, Spread spread, Index count,
                      Index code_bits, std::uint8_t* codes, Prefetcher next);
/// A byte for each nibble, of exactly `bytes` bytes without slack.
extern void (&unpack_nibbles)(const std::uint8_t* packed, Index bytes, std::uint8_t* out);

struct DecodeOptions {
  bool ignore_sign = false;
  bool keep_negative_zero = true;
  /// `out` is a large result, so it should bypass the cache. Call finish_streaming afterwards.
  bool stream = false;
};

/// value * factor for codes of one byte, or two for 16-bit formats. `count` is rounded up to
/// kMostLanes only. Returns false, with `out` undefined, if any code is NaN or infinite.
extern bool (&decode)(const numeric::Grid& grid, const std::uint8_t* codes, Spread spread,
                      Index count, float* out, DecodeOptions options);
/// Copies rows of exactly `extent.cols` values, past the cache where they are aligned.
extern void (&stream_rows)(const float* in, Index in_pitch, Extent extent, float* out,
                           Index out_pitch);
extern void (&finish_streaming)();

// random.cpp

struct RandomKey {
  std::uint64_t seed = 0;
  std::uint64_t stream = 0;
  numeric::BitSharing sharing = numeric::BitSharing::bytes;
};

/// Sixteen shares of [0, 1) for each of exactly `runs` counters, given in halves.
extern void (&random_shares)(const RandomKey& key, const std::uint32_t* counter_low,
                             const std::uint32_t* counter_high, Index runs, float* out);

// errors.cpp

struct ErrorSums {
  double signal = 0;
  double squared_error = 0;
  double error_sum = 0;
  double error_dot_signal = 0;
  float max_error = 0;
};

struct Losses {
  Index flushed = 0;
  Index clipped = 0;
};

/// Of exactly `count` values. Value i joins partial sum i mod 8 on every target.
extern ErrorSums (&error_sums)(const float* values, const float* decoded, Index count);
extern Losses (&count_losses)(const float* values, const float* scaled, const float* decoded,
                              Index count, float clipping_threshold);
/// What a tile's values go through when they are multiplied and rounded to nearest even.
struct RoundTrip {
  numeric::Grid grid;  // not a wide one, and with a mantissa
  Spread encode;       // neither shift is 0
  Spread decode;
};

struct Errors {
  ErrorSums sums;
  Losses losses;
};

/// The two above, for a `count` that is a multiple of kMostLanes, without storing any stage.
extern Errors (&round_trip_errors)(const RoundTrip& trip, const float* values, Index count,
                                   Prefetcher next);

}  // namespace fp4lab::detail::simd
