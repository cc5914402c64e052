#include <algorithm>
#include <cmath>
#include <mutex>
#include <vector>

#include "analysis/strip_sums.hpp"
#include "analysis/tile_errors.hpp"
#include "analysis/turns.hpp"
#include "fp4lab/analyze.hpp"
#include "numeric/float_mode.hpp"
#include "scheme/draft.hpp"
#include "scheme/keys.hpp"
#include "tensor/storage.hpp"

namespace fp4lab {
namespace detail {
namespace {

using Side = StripBatch::Side;

/// Calls `visit` with the number of each strip of a tile, its first value, and how many it has.
template <class Visit>
void for_each_strip(const Tile& tile, const Tiling& tiling, const Visit& visit) {
  const Index size = tiling.strip_rows() * tile.pitch;
  for (Index strip = 0; strip * size < tile.size(); ++strip)
    visit(strip, strip * size, std::min(size, tile.size() - strip * size));
}

/// A round trip must not read on into the next strip.
bool has_round_strips(const Tile& tile, const Tiling& tiling) {
  return tile.rect.rows <= tiling.strip_rows() ||
         tiling.strip_rows() * tile.pitch % simd::kTripStep == 0;
}

simd::RoundTrip trip_from(simd::RoundTrip trip, Index first) {
  trip.encode.factors += first >> trip.encode.shift;
  trip.decode.factors += first >> trip.decode.shift;
  return trip;
}

/// Whether the error under `unrounded` can be had from the plan's own round trips, while their
/// tiles are in the cache. Otherwise that scheme gets a pass of its own.
bool shares_round_trips(const Plan& plan, const Tiling& tiling, const Scheme& unrounded) {
  const bool is_calibrated = plan.spec().amax && !tiling.has_whole_blocks();
  return !is_calibrated && plan.block == block_extent(unrounded.spec(), plan.stored);
}

/// What adds up in any order.
struct DetailTotals {
  ErrorTally errors;
  DetailTally tally;
  std::optional<ExactSum> unrounded_error;  // while every tile has given its part

  DetailTotals& operator+=(const DetailTotals& other) {
    errors += other.errors;
    tally += other.tally;
    if (!other.unrounded_error) unrounded_error.reset();
    if (unrounded_error && other.unrounded_error) *unrounded_error += *other.unrounded_error;
    return *this;
  }
};

/// Says where the error of a batch of tiles comes from. Each thread has its own.
class TileDetail {
 public:
  TileDetail(const TensorView& tensor, const Plan& plan, const Prepass& prepass,
             bool finds_unrounded, SpanningSums& spanning)
      : plan_(plan),
        tiling_(prepass.tiling),
        spanning_(spanning),
        quantizer_(tensor, plan, prepass, true),
        strips_(plan, prepass.tiling) {
    if (finds_unrounded) totals_.unrounded_error.emplace();
  }

  void measure(Index first, Index end) {
    for (Index index = first; index < end; ++index) {
      const Tile& tile = quantizer_.start(index);
      if (plan_.spec().scale) judge_scales(tile);
      if (!mark_round_trip(tile)) mark_stages(tile);
      strips_.add(tile);
    }
    strips_.sum(totals_.tally);
  }

  /// In the order of the tiles.
  void join() { strips_.join(spanning_); }

  [[nodiscard]] const DetailTotals& totals() const { return totals_; }

 private:
  /// False, with nothing added, unless the scheme and the tile are plain ones.
  bool mark_round_trip(const Tile& tile) {
    if (plan_.transform.size > 0 || !has_round_strips(tile, tiling_)) return false;
    const std::optional<simd::RoundTrip> trip = quantizer_.round_trip();
    if (!trip) return false;
    simd::TripOutput out = {{}, nullptr, quantizer_.take_prefetcher()};
    if (trip_gives_codes()) {
      const Index strips = ceil_div(tile.rect.rows, tiling_.strip_rows());
      out.codes = codes_.fit((tile.size() + strips * simd::kMostSpareCodes) / 2);
    }
    std::optional<ExactSum>& unrounded_error = totals_.unrounded_error;
    const simd::Spread scales = unrounded_scales(tile);
    strip_errors_.clear();
    for_each_strip(tile, tiling_, [&](Index strip, Index first, Index count) {
      out.marks = strips_.room(strip, Side::quantized);
      strip_errors_.push_back(
          simd::mark_round_trip(trip_from(*trip, first), scales.factors + (first >> scales.shift),
                                quantizer_.loader().values() + first, count, out));
    });
    const auto overflows = [](const simd::TripErrors& strip) {
      return !numeric::is_finite(strip.errors.sums.max_error);
    };
    if (std::ranges::any_of(strip_errors_, overflows)) return false;
    simd::Losses losses;
    for (const auto& [errors, second_error] : strip_errors_) {
      totals_.errors.add_sums(errors.sums);
      losses = {losses.flushed + errors.losses.flushed, losses.clipped + errors.losses.clipped};
      if (!std::isfinite(second_error)) unrounded_error.reset();
      if (unrounded_error) unrounded_error->add(second_error);
    }
    totals_.errors.add_counts(losses, tile, quantizer_.loader());
    if (out.codes == nullptr) {
      count_codes(tile);
      return true;
    }
    // Spare codes, padding and what is not finite all have the code 0.
    const Index bytes = out.codes - codes_.data();
    simd::count_nibbles(codes_.data(), bytes, totals_.tally.code_counts.data());
    totals_.tally.code_counts[0] -=
        2 * bytes - tile.rect.rows * tile.rect.cols + std::ssize(quantizer_.loader().non_finite());
    return true;
  }

  simd::Spread unrounded_scales(const Tile& tile) {
    float* scales = scales_.fit(tile.block_count());
    simd::divide(quantizer_.block_amax(), simd::uniform(plan_.arithmetic.element.max),
                 tile.block_count(), scales);
    return spread_blocks(tile, scales, spread_scales_);
  }

  [[nodiscard]] bool trip_gives_codes() const {
    const numeric::Format& element = plan_.spec().element;
    return numeric::total_bits(element) == 4 && element.is_signed &&
           element.encoding != numeric::Encoding::integer &&
           plan_.arithmetic.zero_sign == numeric::ZeroSign::kept;
  }

  void mark_stages(const Tile& tile) {
    totals_.unrounded_error.reset();
    quantizer_.round_elements();
    float* decoded = quantizer_.decode(quantizer_.elements());
    const auto mark = [&](const float* values, Side side) {
      for_each_strip(tile, tiling_, [&](Index strip, Index first, Index count) {
        simd::mark_errors(values + first, quantizer_.scaled() + first, decoded + first, count,
                          quantizer_.clipping_threshold(), strips_.room(strip, side));
      });
    };
    saturate_overflows(quantizer_.loader().values(), tile.size(), decoded);
    mark(quantizer_.loader().values(), Side::quantized);
    totals_.errors.add(plan_, tile, tiling_.strip_rows(), quantizer_, decoded);
    if (plan_.transform.size > 0) mark(quantizer_.loader().originals(), Side::original);
    count_codes(tile);
  }

  void count_codes(const Tile& tile) {
    if (plan_.storage.code_bits > 8) return;
    const std::uint8_t* codes = quantizer_.codes();
    const bool nibbles = plan_.storage.code_bits == 4;
    std::array<std::int64_t, 256>& counts = totals_.tally.code_counts;
    if (nibbles) {
      simd::count_nibbles(codes, tile.size() / 2, counts.data());
    } else {
      for (const std::uint8_t code : std::span(codes, tile.size())) ++counts[code];
    }
    const auto leave_out = [&](Index row, Index col) {
      const Index i = row * tile.pitch + col;
      --counts[nibbles ? (codes[i / 2] >> (i % 2 * 4)) & 0xF : codes[i]];
    };
    for (Index col = tile.rect.cols; col < tile.pitch; ++col) {
      for (Index row = 0; row < tile.rect.rows; ++row) leave_out(row, col);
    }
    for (const NonFinite& entry : quantizer_.loader().non_finite()) leave_out(entry.row, entry.col);
  }

  void judge_scales(const Tile& tile) {
    const std::span<const numeric::TensorScale> tensor_scales = quantizer_.tensor_scales();
    if (!tiling_.has_whole_blocks() || plan_.codebook) return judge_scales_one_by_one(tile);
    const Index count = tile.block_count() / std::ssize(tensor_scales);
    const float* amax = quantizer_.block_amax();
    for (const numeric::TensorScale& tensor_scale : tensor_scales) {
      const simd::UnfitScales unfit = simd::count_unfit_scales(
          plan_.arithmetic, amax, {&tensor_scale.amax, &tensor_scale.encode, &tensor_scale.decode},
          count);
      totals_.tally.scales_underflowed += unfit.underflowed;
      totals_.tally.scales_saturated += unfit.saturated;
      amax += count;
    }
  }

  /// A block that spans tiles is judged at the end. Only its first tile writes down its scale.
  void judge_scales_one_by_one(const Tile& tile) {
    const Rect& blocks = tile.blocks;
    for (Index row = blocks.row; row < blocks.row_end(); ++row) {
      const numeric::TensorScale& tensor_scale =
          quantizer_.tensor_scales()[plan_.has_row_scales() ? row - blocks.row : 0];
      for (Index col = blocks.col; col < blocks.col_end(); ++col) {
        const Index block = (row - blocks.row) * tile.across + col - blocks.col;
        const float wanted = quantizer_.wanted_scale(block, tensor_scale);
        if (tiling_.has_whole_blocks()) {
          if (quantizer_.block_amax()[block] > 0) totals_.tally.add_wanted_scale(plan_, wanted);
        } else if (row * tile.block.rows >= tile.rect.row &&
                   col * tile.block.cols >= tile.rect.col) {
          spanning_.wanted_scales[row * plan_.blocks.cols + col] = wanted;
        }
      }
    }
  }

  const Plan& plan_;
  const Tiling& tiling_;
  SpanningSums& spanning_;
  TileQuantizer quantizer_;
  StripBatch strips_;
  Scratch<float> scales_;
  Scratch<float> spread_scales_;
  std::vector<simd::TripErrors> strip_errors_;
  Scratch<std::uint8_t> codes_;
  DetailTotals totals_;
};

/// Fills in all but the cost of the scales. Gives the squared error under `unrounded`, if that
/// could be found on the way.
std::optional<double> measure_detail(const TensorView& tensor, const Scheme& scheme,
                                     const std::optional<Scheme>& unrounded,
                                     const Executor& executor, std::optional<float>& amax,
                                     ErrorDetail& detail) {
  const Plan plan = make_plan(scheme, tensor.shape(), tensor.dtype());
  Prepass prepass = run_prepass(tensor, plan, executor.part(0, 0), amax);
  prepass.given = device_codes(tensor, scheme, executor);
  Tiling& tiling = prepass.tiling;
  // It would change the order of the parts of a block that spans several columns of tiles.
  if (tiling.has_whole_blocks() || tiling.has_whole_rows()) tiling.suit_memory_of(tensor, plan);

  DetailTotals totals;
  const bool finds_unrounded = unrounded && shares_round_trips(plan, tiling, *unrounded);
  if (finds_unrounded) totals.unrounded_error.emplace();

  SpanningSums spanning(plan, tiling);
  Turns turns;
  std::mutex mutex;
  const Index batch = StripBatch::tiles_of(tiling);
  executor.run(ceil_div(tiling.count(), batch), batch * tiling.tile_values(), [&](Items& items) {
    TileDetail worker(tensor, plan, prepass, finds_unrounded, spanning);
    // The executor's runs of neighbours would wait for one another, so it only counts the batches.
    while (items.take() >= 0) {
      turns.take(
          [&](Index i) { worker.measure(i * batch, std::min((i + 1) * batch, tiling.count())); },
          [&] { worker.join(); });
    }
    const std::lock_guard lock(mutex);
    totals += worker.totals();
  });

  detail.stats = totals.errors.stats(plan);
  spanning.finish(plan, totals.tally, detail);
  totals.tally.fill(plan, detail);
  if (!totals.unrounded_error) return std::nullopt;
  return totals.unrounded_error->value();
}

/// The same elements, blocks and transform, with each scale simply a / m in FP32.
Scheme with_unrounded_scales(const Scheme& scheme) {
  return Scheme(draft_of(scheme)
                    .copy(&SchemeSpec::rounding, scheme.spec())
                    .set(&SchemeSpec::scale, numeric::kFP32)
                    .set(&SchemeSpec::rule, numeric::ScaleRule::nearest)
                    .set(&SchemeSpec::global, GlobalScale::none)
                    .set(&SchemeSpec::dialect, read_dialect("ocp"))
                    .unset(&SchemeSpec::global_max)
                    .unset(&SchemeSpec::amax));
}

}  // namespace
}  // namespace detail

ErrorDetail analyze_detail(const TensorView& tensor, const Scheme& scheme, const Options& options) {
  constexpr double kFirstPassShare = 0.9;
  const numeric::DefaultFloatMode float_mode;
  const detail::Executor executor(options);
  std::optional<Scheme> second;
  if (scheme.spec().scale) second = detail::with_unrounded_scales(scheme);
  ErrorDetail detail = {.unrounded_scale_mse = kUndefined, .scale_cost_db = kUndefined};
  std::optional<float> amax;
  const std::optional<double> unrounded_error = detail::measure_detail(
      tensor, scheme, second, executor.part(0, kFirstPassShare), amax, detail);
  if (second) {
    ErrorStats unrounded = detail.stats;
    if (unrounded_error) {
      unrounded.squared_error = *unrounded_error;
    } else {
      unrounded = detail::measure(tensor, *second, executor.part(kFirstPassShare, 1), amax);
    }
    detail.unrounded_scale_mse = unrounded.mse();
    const bool same = unrounded.squared_error == detail.stats.squared_error;
    detail.scale_cost_db = same ? 0 : unrounded.sqnr_db() - detail.stats.sqnr_db();
  }
  executor.finish();
  return detail;
}

}  // namespace fp4lab
