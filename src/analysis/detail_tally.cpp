#include "analysis/detail_tally.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "tensor/codebook.hpp"

namespace fp4lab::detail {
namespace {

using Bins = simd::FigureBins;

Index bin_of(double figure) {
  return std::clamp<Index>((std::bit_cast<Index>(figure) >> Bins::kDroppedBits) - Bins::kFirst, 0,
                           Bins::kCount - 1);
}

constexpr std::size_t kWorstKept = 10;

bool is_worse(const Region& a, const Region& b) {
  return std::tuple(-a.squared_error, a.row, a.col) < std::tuple(-b.squared_error, b.row, b.col);
}

std::vector<CodeUse> code_use(const Plan& plan, std::span<const std::int64_t> counts) {
  const SchemeSpec& spec = plan.spec();
  std::vector<CodeUse> uses;
  const int bits = numeric::total_bits(spec.element);
  if (bits > 8 || spec.tables.all.size() > 1 || spec.zero != ZeroPoint::off) return uses;
  const std::size_t codes = spec.tables.all.empty() ? 1U << bits : spec.tables.all[0].values.size();
  for (std::uint32_t code = 0; code < codes; ++code) {
    const float value =
        plan.codebook ? plan.codebook->element(code, {}) : numeric::decode(spec.element, code);
    uses.push_back({code, value, counts[code]});
  }
  return uses;
}

}  // namespace

simd::FigureTally Histogram::open(double* addends) {
  return {.bins = bins_.data(), .addends = addends, .min = min_, .max = max_};
}

void Histogram::close(const simd::FigureTally& tally, Index count) {
  for (Index i = 0; i < tally.addend_count; ++i) sum_.add(tally.addends[i]);
  count_ += count;
  min_ = tally.min;
  max_ = tally.max;
}

Histogram& Histogram::operator+=(const Histogram& other) {
  for (Index bin = bin_of(other.min_), last = bin_of(other.max_); bin <= last; ++bin)
    bins_[bin] += other.bins_[bin];
  count_ += other.count_;
  sum_ += other.sum_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
  return *this;
}

double Histogram::quantile(double share) const {
  auto rank = static_cast<std::int64_t>(std::ceil(share * static_cast<double>(count_)));
  Index bin = bin_of(min_);
  for (; bins_[bin] < rank; ++bin) rank -= bins_[bin];
  const std::int64_t middle = (2 * (bin + Bins::kFirst) + 1) << (Bins::kDroppedBits - 1);
  return bin == 0 ? min_ : std::clamp(std::bit_cast<double>(middle), min_, max_);
}

Distribution Histogram::distribution() const {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (count_ == 0) return {kNan, kNan, kNan, kNan, kNan, kNan, kNan};
  return {.mean = sum_.value() / static_cast<double>(count_),
          .min = min_,
          .p25 = quantile(0.25),
          .median = quantile(0.5),
          .p75 = quantile(0.75),
          .p99 = quantile(0.99),
          .max = max_};
}

void WorstRegions::insert(const Region& region) {
  regions_.insert(std::ranges::upper_bound(regions_, region, is_worse), region);
  if (regions_.size() > kWorstKept) regions_.pop_back();
  if (regions_.size() == kWorstKept) threshold_ = regions_.back().squared_error;
}

void WorstRegions::offer(const Plan& plan, Rect stored, Energy energy) {
  // A block in a transform's padding has no place in the tensor, and keeps the one it has.
  if (stored.col < plan.values.cols)
    stored.cols = std::min(stored.cols, plan.values.cols - stored.col);
  const Rect rect = plan.reoriented(stored);
  insert({rect.row, rect.col, rect.rows, rect.cols, energy.signal, energy.squared_error});
}

WorstRegions& WorstRegions::operator+=(const WorstRegions& other) {
  for (const Region& region : other.regions_) insert(region);
  return *this;
}

void DetailTally::add_causes(const simd::CauseLanes& causes, Index lanes) {
  for (Index lane = 0; lane < lanes; ++lane) {
    rounding_error.add(causes.rounding[lane]);
    flushing_error.add(causes.flushing[lane] + causes.both[lane]);
    clipping_error.add(causes.clipping[lane]);
  }
}

void DetailTally::add_blocks(const Plan& plan, std::span<const simd::BlockLanes> blocks,
                             const std::function<Index(Index, Index)>& index_of) {
  constexpr Index kMost = simd::kMostBlockLanes;
  for (Index first = 0; first < std::ssize(blocks); first += kMost) {
    double addends[2][(kMost + 2) * simd::kAbreast];
    simd::FigureTally crests = crest_factor.open(addends[0]);
    simd::FigureTally errors = block_error.open(addends[1]);
    const auto some = blocks.subspan(first, std::min(kMost, std::ssize(blocks) - first));
    const Index count = simd::tally_blocks(some, crests, errors);
    crest_factor.close(crests, count);
    block_error.close(errors, count);
  }
  for (Index item = simd::find_error(blocks, 0, worst_blocks.threshold());
       item < std::ssize(blocks);
       item = simd::find_error(blocks, item + 1, worst_blocks.threshold())) {
    const simd::BlockLanes& lanes = blocks[item];
    for (Index lane = 0; lane < simd::kAbreast; ++lane) {
      const Energy energy = energy_in(lanes.energy, lane);
      if (energy.squared_error < worst_blocks.threshold() || lanes.crest_factor[lane] == 0)
        continue;
      const Index index = index_of(item, lane);
      worst_blocks.offer(plan, plan.block_rect(index / plan.blocks.cols, index % plan.blocks.cols),
                         energy);
    }
  }
}

void DetailTally::add_wanted_scale(const Plan& plan, float wanted) {
  if (!plan.spec().scale) return;
  const numeric::Grid& scale = plan.arithmetic.scale;
  if (wanted < scale.min_normal) ++scales_underflowed;
  if (wanted > numeric::clipping_threshold(scale)) ++scales_saturated;
}

DetailTally& DetailTally::operator+=(const DetailTally& other) {
  clipping_error += other.clipping_error;
  flushing_error += other.flushing_error;
  rounding_error += other.rounding_error;
  for (std::size_t code = 0; code < code_counts.size(); ++code)
    code_counts[code] += other.code_counts[code];
  scales_underflowed += other.scales_underflowed;
  scales_saturated += other.scales_saturated;
  crest_factor += other.crest_factor;
  block_error += other.block_error;
  worst_blocks += other.worst_blocks;
  return *this;
}

void DetailTally::fill(const Plan& plan, ErrorDetail& detail) const {
  const double total = clipping_error.value() + flushing_error.value() + rounding_error.value();
  const auto share = [&](const ExactSum& part) {
    return total > 0 ? part.value() / total : std::nan("");
  };
  detail.block_squared_error = total;
  detail.clipping_share = share(clipping_error);
  detail.flushing_share = share(flushing_error);
  detail.rounding_share = share(rounding_error);
  detail.code_use = code_use(plan, code_counts);
  detail.blocks = plan.blocks.size();
  detail.zero_blocks = detail.blocks - crest_factor.count();
  detail.scales_underflowed = scales_underflowed;
  detail.scales_saturated = scales_saturated;
  detail.crest_factor = crest_factor.distribution();
  detail.block_error = block_error.distribution();
  detail.worst_blocks = worst_blocks.regions();
}

}  // namespace fp4lab::detail
