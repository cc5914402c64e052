// The kernels of quantize/panels.hpp. Each lane of a vector holds a block of another row.
#pragma once

#include "cpu/quantize/simd/kernels.hpp"
#include "numeric/scales.hpp"

namespace fp4lab::detail::simd {

/// The lanes of the widest vector.
inline constexpr Index kPanelRows = 16;

/// Where the values lie. Steps are in bytes, and one of them is the size of a value.
struct PanelSource {
  const std::byte* start;
  DType dtype;  // F32 or BF16
  Index row_step;
  Index col_step;
};

/// A loop over panels, and how far each lies from the one before.
struct PanelLoop {
  Index count = 1;
  Index bytes = 0;  // in the source
  Index runs = 0;   // of random bits
  Index rows = 0;   // in the results
};

/// A panel is a column of kPanelRows blocks, or else the rows of one square block.
struct Panels {
  PanelSource source;
  Extent block;                        // 16 or 32 wide
  const numeric::Hadamard* transform;  // of the block's width, or of none
  PanelLoop outer;
  PanelLoop inner;
  const std::byte* next;  // the start of the panels that follow, for prefetching

  [[nodiscard]] Index rows() const { return block.rows > kPanelRows ? block.rows : kPanelRows; }
};

struct PanelRounding {
  const numeric::Arithmetic* with;
  numeric::TensorScale tensor_scale;
  std::uint64_t seed;
  std::uint64_t stream;
  std::uint64_t first_run;  // of random bits
  Index row_runs;
};

/// A scale for each block, and the packed codes of each of its rows.
struct PanelResults {
  std::uint8_t* codes;
  std::uint8_t* scales;
  /// If not 0, the rows' words of eight codes are kept apart, in arrays this many bytes apart.
  Index word_pitch;
  /// The codes should bypass the cache. Call finish_streaming afterwards.
  bool streams;
  /// To be written next. The first byte of each line is prefetched, one for each vector of blocks.
  Lines later;
};

// panels.cpp. A maximum is the bits of a magnitude, as in `run_maxima`.

/// The maximum of the transform's results, if it is above `largest`, and otherwise that.
extern std::uint32_t (&scan_panels)(const Panels& panels, std::uint32_t largest);

/// Quantizes to E2M1, and returns the maximum. If that is not finite, the results are undefined.
extern std::uint32_t (&quantize_panels)(const Panels& panels, const PanelRounding& rounding,
                                        const PanelResults& results);

/// From items of 1 or 4 bytes that lie column by column, to rows. Pitches are in bytes.
extern void (&store_columns)(const std::uint8_t* in, Index in_pitch, Extent extent,
                             Index item_bytes, std::uint8_t* out, Index out_pitch, bool streams);

// search.cpp. Both find the scales that a searching rule chooses for finite values under E2M1 and
// scales of a byte, with trials rounded to nearest even.

struct SearchedBlocks {
  const float* values;
  Index count;  // a multiple of kPanelRows
  Index width;
};

/// For vectors of blocks as `load_pair` reads them. The scales replace the `maxima`.
extern void (&search_panels)(const numeric::Arithmetic& with,
                             const numeric::TensorScale& tensor_scale, const SearchedBlocks& blocks,
                             bool in_pairs, float* maxima);

/// For adjacent blocks. Returns how many needed only an estimate of their errors.
extern Index (&search_blocks)(const numeric::Arithmetic& with,
                              const numeric::TensorScale& tensor_scale,
                              const SearchedBlocks& blocks, float* scales);

}  // namespace fp4lab::detail::simd
