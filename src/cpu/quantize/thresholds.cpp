#include "cpu/quantize/thresholds.hpp"

#include <algorithm>
#include <array>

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

constexpr Index kRunMaxima = 128;  // divides the number of finite magnitudes

/// The stored scales of the maxima `first + i * step`. `factors` receives those of the scales.
void find_scales(const numeric::Arithmetic& with, DType dtype,
                 const numeric::TensorScale& tensor_scale, Index first, Index step, Index last,
                 std::uint8_t* codes, float* factors) {
  std::array<std::uint16_t, kRunMaxima> stored{};
  std::array<float, kRunMaxima> maxima{};
  std::array<float, kRunMaxima> scales{};
  std::array<float, kRunMaxima> found{};
  const float one = 1;
  for (Index i = 0; i < kRunMaxima; ++i)
    stored[i] = static_cast<std::uint16_t>(std::min(first + i * step, last));
  widen_codes(stored, dtype, maxima.data());
  simd::block_scales(with, maxima.data(),
                     {&tensor_scale.amax, &tensor_scale.encode, &tensor_scale.decode}, kRunMaxima,
                     scales.data(), found.data());
  simd::encode(with.scale, scales.data(), simd::uniform(one), kRunMaxima, 8, codes, {});
  for (Index i = 0; i < kRunMaxima; ++i) factors[codes[i]] = found[i];
}

/// The stored scale for each finite maximum. `factors` receives those of the scales that occur.
std::vector<std::uint8_t> tabulate_scales(const numeric::Arithmetic& with, DType dtype,
                                          const numeric::TensorScale& tensor_scale,
                                          float* factors) {
  const Index last = numeric::max_code(dtype == DType::bf16 ? numeric::kBF16 : numeric::kFP16);
  std::array<std::uint8_t, 2 * kRunMaxima> starts{};
  for (Index run = 0; run < 2 * kRunMaxima; run += kRunMaxima) {
    find_scales(with, dtype, tensor_scale, run * kRunMaxima, kRunMaxima, last, &starts[run],
                factors);
  }
  // A scale never falls as the maximum grows, unless it stands in for zero. Each run but the first
  // spans at most a binade, too little to come back to that one. So equal ends settle a run.
  std::vector<std::uint8_t> codes(last + 1);
  for (Index run = 0, first = 0; first < last; ++run, first += kRunMaxima) {
    if (run > 0 && starts[run] == starts[run + 1]) {
      std::fill_n(&codes[first], kRunMaxima, starts[run]);
    } else {
      find_scales(with, dtype, tensor_scale, first, 1, last, &codes[first], factors);
    }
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
  // No scale is negative.
  const Index count = numeric::magnitude_bits(with.scale.format) < 8 ? kCount / 2 : kCount;
  for (int bit = 1 << 14; bit > 0; bit /= 2) {
    for (Index i = 0; i < count; ++i) {
      tried[i] = static_cast<std::uint16_t>(std::min(largest[i] | bit, largest_finite));
    }
    widen_codes(std::span(tried).first(count), dtype, values.data());
    (with.divides ? simd::divide : simd::multiply)(values.data(), {factors, kMagnitudeBits}, count,
                                                   values.data());
    simd::encode(with.element, values.data(), simd::uniform(one), count, 8, codes.data(), {});
    for (Index i = 0; i < count; ++i) {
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
  return has_cells() ? 0.8 : 0.55;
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

std::uint32_t ThresholdQuantizer::scan(Stages stages, const Executor& executor) const {
  const Index from = first_block(stages.first_of(pieces())) * plan_->block.cols;
  const Index to = first_block(stages.end_of(pieces())) * plan_->block.cols;
  return largest_stored_bits({start() + 2 * from, 1, 2 * (to - from), 0}, tensor_->dtype(),
                             executor);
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
