// Value i of a run goes to sum i % kWays, whatever the width of a vector. Those sums are added in
// order, and then the sum of the values that are left over.
#include "cpu/quantize/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "analysis/layers/simd/output_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <limits>

#include "analysis/layers/simd/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace fp4lab::detail::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr Index kWays = 8;
constexpr hn::CappedTag<double, kWays> kWhole;
constexpr hn::CappedTag<double, 1> kSingle;
constexpr Index kWidth = hn::MaxLanes(kWhole);

/// The places of a run that one vector visits.
struct Visit {
  Index first;
  Index end;
  Index step;
};

template <class Tag>
HWY_INLINE hn::Vec<Tag> widened(Tag tag, const float* from) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<float, Tag>(), from));
}

template <class Tag>
HWY_INLINE hn::Mask<Tag> are_finite(Tag tag, hn::Vec<Tag> value) {
  return hn::Lt(hn::Abs(value), hn::Set(tag, std::numeric_limits<double>::infinity()));
}

template <class Tag>
HWY_INLINE double lane_of(Tag tag, hn::Vec<Tag> value, Index lane) {
  double lanes[kWays];
  hn::StoreU(value, tag, lanes);
  return lanes[lane];
}

template <class Tag>
HWY_INLINE void add_outputs(Tag tag, const OutputRun run, Visit visit, OutputSums& sums) {
  const auto one = hn::Set(tag, 1);
  const auto zero = hn::Zero(tag);
  auto finite = zero, signal = zero, squares = zero, errors = zero, dot = zero, largest = zero;
  auto weighted = zero;
  for (Index i = visit.first; i < visit.end; i += visit.step) {
    auto reference = hn::LoadU(tag, run.reference + i);
    auto error = (run.floats ? widened(tag, run.floats + i) : hn::LoadU(tag, run.doubles + i));
    error = error - reference;
    if (run.error_sums)
      hn::StoreU(hn::LoadU(tag, run.error_sums + i) + error, tag, run.error_sums + i);
    if (run.weights) {
      const auto term = widened(tag, run.weights + i) * error;
      weighted = weighted + hn::IfThenElseZero(are_finite(tag, term), term * term);
    }
    const auto counts = are_finite(tag, error);
    error = hn::IfThenElseZero(counts, error);
    reference = hn::IfThenElseZero(counts, reference);
    finite = finite + hn::IfThenElseZero(counts, one);
    signal = signal + reference * reference;
    squares = squares + error * error;
    errors = errors + error;
    dot = dot + error * reference;
    largest = hn::Max(largest, hn::Abs(error));
  }
  ErrorStats& stats = sums.stats;
  for (Index lane = 0; lane < Index{hn::MaxLanes(Tag())}; ++lane) {
    stats.values += static_cast<Index>(lane_of(tag, finite, lane));
    stats.signal += lane_of(tag, signal, lane);
    stats.squared_error += lane_of(tag, squares, lane);
    stats.error_sum += lane_of(tag, errors, lane);
    stats.error_dot_signal += lane_of(tag, dot, lane);
    stats.max_error = HWY_MAX(stats.max_error, lane_of(tag, largest, lane));
    sums.weighted_squares += lane_of(tag, weighted, lane);
  }
}

OutputSums sum_output_run(const OutputRun& run) {
  OutputSums sums;
  const Index whole = round_down(run.count, kWays);
  for (Index way = 0; way < kWays; way += kWidth)
    add_outputs(kWhole, run, {way, whole, kWays}, sums);
  add_outputs(kSingle, run, {whole, run.count, 1}, sums);
  sums.stats.non_finite = run.count - sums.stats.values;
  return sums;
}

template <class Tag>
HWY_INLINE void add_differences(Tag tag, float* values, const float* subtrahends,
                                const float* originals, Visit visit, Differences& sums) {
  const hn::Rebind<float, Tag> narrow;
  auto squares = hn::Zero(tag);
  auto original_squares = hn::Zero(tag);
  for (Index i = visit.first; i < visit.end; i += visit.step) {
    const auto difference = widened(tag, values + i) - widened(tag, subtrahends + i);
    const auto original = widened(tag, originals + i);
    const auto counts = hn::And(are_finite(tag, difference), are_finite(tag, original));
    squares = squares + hn::IfThenElseZero(counts, difference * difference);
    original_squares = original_squares + hn::IfThenElseZero(counts, original * original);
    hn::StoreU(hn::LoadU(narrow, values + i) - hn::LoadU(narrow, subtrahends + i), narrow,
               values + i);
  }
  for (Index lane = 0; lane < Index{hn::MaxLanes(Tag())}; ++lane) {
    sums.squares += lane_of(tag, squares, lane);
    sums.original_squares += lane_of(tag, original_squares, lane);
  }
}

Differences subtract_run(float* values, const float* subtrahends, const float* originals,
                         Index count) {
  Differences sums;
  const Index whole = round_down(count, kWays);
  for (Index way = 0; way < kWays; way += kWidth)
    add_differences(kWhole, values, subtrahends, originals, {way, whole, kWays}, sums);
  add_differences(kSingle, values, subtrahends, originals, {whole, count, 1}, sums);
  return sums;
}

}  // namespace
}  // namespace fp4lab::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
FP4LAB_DISPATCH(sum_output_run)
FP4LAB_DISPATCH(subtract_run)
#endif
