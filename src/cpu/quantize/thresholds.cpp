#include "cpu/quantize/thresholds.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "cpu/quantize/prepass.hpp"
#include "numeric/elements.hpp"
#include "numeric/float_mode.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

constexpr Index kPieceValues = 1 << 15;
constexpr Index kScaleCodes = 256;
constexpr int kMagnitudeBits = 3;
constexpr Index kMagnitudes = Index{1} << kMagnitudeBits;

bool suits_thresholds(const numeric::Arithmetic& with) {
  const numeric::Format& element = with.element.format;
  return element.encoding != numeric::Encoding::integer &&
         numeric::magnitude_bits(element) == kMagnitudeBits && numeric::has_byte_scales(with) &&
         !numeric::searches_scales(with.rule) && !with.searches_codes && !with.has_prescale &&
         with.rounding == numeric::Rounding::nearest_even &&
         with.zero_sign == numeric::ZeroSign::kept;
}

/// Whether values, codes and scales all lie in one order, without gaps.
bool is_flat(const TensorView& tensor, const Plan& plan) {
  return !plan.spec().transposed && plan.transform.size == 0 && !plan.has_row_scales() &&
         plan.block.rows == 1 && tensor.cols() % plan.block.cols == 0 && col_stride(tensor) == 1 &&
         (tensor.rows() == 1 || row_stride(tensor) == tensor.cols());
}

void widen_codes(std::span<const std::uint16_t> codes, DType dtype, float* out) {
  const Index count = std::ssize(codes);
  simd::widen({std::as_bytes(codes).data(), 1, 2 * count, 0}, dtype, out, count);
}

/// The stored scale for each finite maximum. `factors` receives those of the scales that occur.
std::vector<std::uint8_t> tabulate_scales(const numeric::Arithmetic& with, DType dtype,
                                          const numeric::TensorScale& tensor_scale,
                                          float* factors) {
  constexpr Index kAtATime = 128;  // divides the number of finite magnitudes
  const Index count = numeric::max_code(dtype == DType::bf16 ? numeric::kBF16 : numeric::kFP16) + 1;
  std::vector<std::uint8_t> codes(count);
  std::array<std::uint16_t, kAtATime> stored{};
  std::array<float, kAtATime> maxima{};
  std::array<float, kAtATime> scales{};
  std::array<float, kAtATime> found{};
  const float one = 1;
  for (Index first = 0; first < count; first += kAtATime) {
    std::iota(stored.begin(), stored.end(), static_cast<std::uint16_t>(first));
    widen_codes(stored, dtype, maxima.data());
    simd::block_scales(with, maxima.data(),
                       {&tensor_scale.amax, &tensor_scale.encode, &tensor_scale.decode}, kAtATime,
                       scales.data(), found.data());
    simd::encode(with.scale, scales.data(), simd::uniform(one), kAtATime, 8, &codes[first], {});
    for (Index i = 0; i < kAtATime; ++i) factors[codes[first + i]] = found[i];
  }
  return codes;
}

/// Finds every threshold of every scale at once, a bit at a time from the top.
std::vector<simd::Thresholds> tabulate_thresholds(const numeric::Arithmetic& with, DType dtype,
                                                  const float* factors, int largest_finite) {
  constexpr Index kCount = kScaleCodes * kMagnitudes;
  std::array<std::uint16_t, kCount> largest{};
  std::array<std::uint16_t, kCount> tried{};
  std::array<float, kCount> values{};
  std::array<std::uint8_t, kCount> codes{};
  const float one = 1;
  for (int bit = 1 << 14; bit > 0; bit /= 2) {
    for (Index i = 0; i < kCount; ++i) {
      tried[i] = static_cast<std::uint16_t>(std::min(largest[i] | bit, largest_finite));
    }
    widen_codes(tried, dtype, values.data());
    (with.divides ? simd::divide : simd::multiply)(values.data(), {factors, kMagnitudeBits}, kCount,
                                                   values.data());
    simd::encode(with.element, values.data(), simd::uniform(one), kCount, 8, codes.data(), {});
    for (Index i = 0; i < kCount; ++i) {
      largest[i] = codes[i] <= (i & (kMagnitudes - 1)) ? tried[i] : largest[i];
    }
  }
  std::vector<simd::Thresholds> table(kScaleCodes);
  for (Index i = 0; i < kCount; ++i) {
    table[i / kMagnitudes].twice[i % kMagnitudes] = largest[i] * 0x10001;
  }
  return table;
}

/// Nothing, if the thresholds lie too close together or too far apart.
std::optional<simd::Cells> cells_of(const simd::Thresholds& thresholds) {
  constexpr int kCell = 1 << simd::Cells::kBits;
  constexpr int kTop = kMagnitudes - 1;
  // The first threshold ends the first cell.
  const int base = (thresholds.twice[0] & 0xFFFF) + 1 - kCell;
  if (base < 0) return std::nullopt;
  const auto start_after = [&](int code) { return (thresholds.twice[code] & 0xFFFF) + 1 - base; };
  simd::Cells cells{};
  std::ranges::fill(cells.base, static_cast<std::uint16_t>(base));
  int code = 0;
  for (int start = 0; start <= simd::Cells::kEnd; start += kCell) {
    while (code < kTop && start_after(code) <= start) ++code;
    const auto ends_here = [&](int own) { return own < kTop && start_after(own) < start + kCell; };
    const int drop = (ends_here(code) ? start_after(code) - kCell : start) - code * kCell;
    if (ends_here(code + 1) || drop < 0 || drop > 0xFF) return std::nullopt;
    cells.drops[start / kCell] = cells.drops[start / kCell + 16] = static_cast<std::uint8_t>(drop);
  }
  return code == kTop ? std::optional(cells) : std::nullopt;
}

}  // namespace

std::optional<ThresholdQuantizer> ThresholdQuantizer::make(const TensorView& tensor,
                                                           const Plan& plan) {
  const bool fits = tensor.size() >= kLeastValues && dtype_bytes(tensor.dtype()) == 2 &&
                    (plan.block.cols == 16 || plan.block.cols == 32);
  if (!fits || plan.codebook || !suits_thresholds(plan.arithmetic) || !is_flat(tensor, plan))
    return std::nullopt;
  return ThresholdQuantizer(tensor, plan);
}

Index ThresholdQuantizer::pieces() const {
  return tensor_->size() / kPieceValues;
}

Index ThresholdQuantizer::first_block(Index piece) const {
  return (piece == pieces() ? tensor_->size() : piece * kPieceValues) / plan_->block.cols;
}

bool ThresholdQuantizer::has_cells() const {
  return tensor_->dtype() == DType::bf16 && plan_->arithmetic.element.format == numeric::kE2M1;
}

const std::byte* ThresholdQuantizer::start() const {
  return tensor_->memory().data() + 2 * tensor_->offset();
}

double ThresholdQuantizer::scan_cost() const {
  return has_cells() ? 0.75 : 0.55;
}

const simd::ThresholdTables& ThresholdQuantizer::tables_for(
    const numeric::TensorScale& tensor_scale) {
  if (tabulated_ && tabulated_->amax == tensor_scale.amax &&
      tabulated_->encode == tensor_scale.encode && tabulated_->decode == tensor_scale.decode) {
    return tables_;
  }
  const numeric::DefaultFloatMode float_mode;
  const numeric::Arithmetic& with = plan_->arithmetic;
  std::vector<float> factors(kScaleCodes, 1);
  scale_of_maximum_ = tabulate_scales(with, tensor_->dtype(), tensor_scale, factors.data());
  const auto largest_finite = static_cast<int>(scale_of_maximum_.size()) - 1;
  thresholds_ = tabulate_thresholds(with, tensor_->dtype(), factors.data(), largest_finite);

  // Cells of zeros give a block of zeros its codes, whatever its scale.
  cells_.assign(kScaleCodes, {});
  std::array<bool, kScaleCodes> fits{};
  for (Index scale = 0; scale < kScaleCodes; ++scale) {
    const std::optional<simd::Cells> cells = cells_of(thresholds_[scale]);
    fits[scale] = cells.has_value();
    if (cells) cells_[scale] = *cells;
  }
  // The last run of maxima that have cells.
  const auto served = [&](std::uint8_t scale) { return fits[scale]; };
  const auto none = scale_of_maximum_.rend();
  const auto top = std::find_if(scale_of_maximum_.rbegin(), none, served);
  const auto bottom = std::find_if_not(top, none, served);
  tables_ = {scale_of_maximum_, thresholds_.data(), cells_.data(),
             static_cast<std::int32_t>(none - bottom), static_cast<std::int32_t>(none - top) - 1};
  tabulated_ = tensor_scale;
  return tables_;
}

std::uint32_t ThresholdQuantizer::scan(Index stages, const Executor& executor) const {
  const Index values = first_block(Stages{0, stages}.end_of(pieces())) * plan_->block.cols;
  return largest_stored_bits({start(), 1, 2 * values, 0}, tensor_->dtype(), executor);
}

std::uint32_t ThresholdQuantizer::quantize(Stages stages, const numeric::TensorScale& tensor_scale,
                                           const QuantizedView& result, const Executor& executor) {
  const simd::ThresholdTables& tables = tables_for(tensor_scale);
  const auto encode = has_cells() ? simd::encode_by_cells : simd::encode_by_thresholds;
  const simd::ShortBlocks whole = {start(),
                                   plan_->blocks.size(),
                                   plan_->block.cols,
                                   result.codes.data(),
                                   result.scales.data(),
                                   should_stream(result, result.codes.data(), 0)};
  const Index first = stages.first_of(pieces());
  const std::uint32_t code =
      largest_of(executor, stages.end_of(pieces()) - first, kPieceValues, [&](Items& items) {
        std::uint32_t largest = 0;
        for (Index item = items.take(); item >= 0; item = items.take()) {
          const Index from = first_block(first + item);
          const Index to = first_block(first + item + 1);
          largest = std::max(largest, encode(tables, whole.part(from, to - from)));
        }
        simd::finish_streaming();
        return largest;
      });
  const numeric::Format format = tensor_->dtype() == DType::bf16 ? numeric::kBF16 : numeric::kFP16;
  return numeric::to_bits(numeric::decode(format, code));
}

}  // namespace fp4lab::detail
