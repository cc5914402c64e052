// The sums of blocks, rows and columns, from the marked errors of a few strips at a time.
#pragma once

#include <vector>

#include "analysis/detail_tally.hpp"
#include "cpu/quantize/tiling.hpp"

namespace fp4lab::detail {

/// The sums that span strips: of each row, each column, and each block too large for a tile. Strips
/// must be added in their order.
struct SpanningSums {
  SpanningSums(const Plan& plan, const Tiling& tiling);
  void finish(const Plan& plan, DetailTally& tally, ErrorDetail& detail);

  std::vector<Energy> rows;
  Buffer<double> col_signals;
  Buffer<double> col_errors;
  std::vector<simd::BlockLanes> blocks;  // in the order of the plan's grid
  std::vector<float> wanted_scales;
};

/// One thread's strips, from tiles that follow one another.
class StripBatch {
 public:
  /// Blocks are made of the values that are quantized, and rows and columns of the original ones.
  /// Only a transform sets the two apart.
  enum class Side : std::uint8_t { quantized, original };

  StripBatch(const Plan& plan, const Tiling& tiling);
  /// How many tiles it holds.
  static Index tiles_of(const Tiling& tiling);

  /// Where the marks of a strip of the next tile go, with that tile's pitch.
  simd::Marks room(Index strip, Side side) { return marks_of(std::ssize(rects_) + strip, side); }
  /// Takes in the tile whose marks were made.
  void add(const Tile& tile);
  /// Sums what lies within the strips. Blocks that are whole go straight to the tally.
  void sum(DetailTally& tally);
  /// Hands on the rest, and leaves the batch empty.
  void join(SpanningSums& spanning);

 private:
  struct BlockPart {
    Index block;
    Energy energy;
    double amax;
  };

  simd::Marks marks_of(Index strip, Side side);
  void pad(float* marks, Extent own) const;
  [[nodiscard]] Extent lead_of(const Rect& rect) const;
  simd::Strips strips_from(Index first);
  void keep_block_parts(const Rect& rect, Index lane, Index across);
  void join_columns(SpanningSums& spanning);

  const Plan& plan_;
  const Tiling& tiling_;
  Extent block_;
  Extent extent_;  // to which every strip is padded
  Index stride_;
  Index capacity_;
  Buffer<float> marks_;
  std::vector<Rect> rects_;
  Buffer<simd::EnergyLanes> row_lanes_;
  Buffer<simd::BlockLanes> block_lanes_;
  std::vector<Energy> row_parts_;  // strip after strip
  std::vector<BlockPart> block_parts_;
  std::vector<simd::Marks> column_;
};

}  // namespace fp4lab::detail
