// The parts of `analyze_detail` that add up in any order.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <vector>

#include "analysis/exact_sum.hpp"
#include "cpu/quantize/simd/breakdown.hpp"
#include "fp4lab/analyze.hpp"
#include "tensor/plan.hpp"

namespace fp4lab::detail {

/// Summarises any number of non-negative figures in fixed memory, whatever their order.
class Histogram {
 public:
  /// For a kernel to add figures to. `addends` is its working memory.
  simd::FigureTally open(double* addends);
  void close(const simd::FigureTally& tally, Index count);
  Histogram& operator+=(const Histogram& other);
  [[nodiscard]] Distribution distribution() const;
  [[nodiscard]] Index count() const { return count_; }

 private:
  [[nodiscard]] double quantile(double share) const;

  std::vector<std::int64_t> bins_ = std::vector<std::int64_t>(simd::FigureBins::kCount + 1);
  std::int64_t count_ = 0;
  ExactSum sum_;
  double min_ = std::numeric_limits<double>::infinity();
  double max_ = 0;
};

struct Energy {
  double signal = 0;
  double squared_error = 0;

  Energy& operator+=(const Energy& other) {
    signal += other.signal;
    squared_error += other.squared_error;
    return *this;
  }
};

inline Energy energy_in(const simd::EnergyLanes& lanes, Index lane) {
  return {lanes.signal[lane], lanes.squared_error[lane]};
}

/// Keeps the ten regions with the largest squared error; among equals, the first by position.
class WorstRegions {
 public:
  /// `stored` is in the rows and columns of the codes. The error must reach `threshold`.
  void offer(const Plan& plan, Rect stored, Energy energy);
  /// A smaller squared error has no chance, and none at all is never kept.
  [[nodiscard]] double threshold() const { return threshold_; }
  WorstRegions& operator+=(const WorstRegions& other);
  [[nodiscard]] const std::vector<Region>& regions() const { return regions_; }

 private:
  void insert(const Region& region);

  std::vector<Region> regions_;
  double threshold_ = std::numeric_limits<double>::min();
};

struct DetailTally {
  ExactSum clipping_error;
  ExactSum flushing_error;
  ExactSum rounding_error;
  std::array<std::int64_t, 256> code_counts{};
  std::int64_t scales_underflowed = 0;
  std::int64_t scales_saturated = 0;
  Histogram crest_factor;
  Histogram block_error;
  WorstRegions worst_blocks;

  /// The first `lanes`.
  void add_causes(const simd::CauseLanes& causes, Index lanes);
  /// `index_of` gives the place in the plan's grid of the block in an item and a lane.
  void add_blocks(const Plan& plan, std::span<const simd::BlockLanes> blocks,
                  const std::function<Index(Index, Index)>& index_of);
  /// Of a block that is not all zero.
  void add_wanted_scale(const Plan& plan, float wanted);
  DetailTally& operator+=(const DetailTally& other);
  void fill(const Plan& plan, ErrorDetail& detail) const;
};

}  // namespace fp4lab::detail
