#include "cpu/quantize/tile_quantizer.hpp"

#include <algorithm>

#include "numeric/elements.hpp"
#include "tensor/storage.hpp"

namespace fp4lab::detail {
namespace {

using numeric::Rounding;
using numeric::ZeroSign;

constexpr float kOne = 1;

}  // namespace

TileQuantizer::TileQuantizer(const TensorView& tensor, const Plan& plan, const Prepass& prepass,
                             bool keeps_originals)
    : plan_(plan),
      with_(plan.arithmetic),
      prepass_(prepass),
      loader_(tensor, plan, keeps_originals),
      search_(plan.arithmetic),
      extended_(plan.codebook ? std::make_unique<ExtendedQuantizer>(plan, loader_) : nullptr),
      row_scales_{prepass.tensor_scale} {}

const float* TileQuantizer::gather(const std::vector<float>& table, Scratch<float>& out) const {
  float* items = out.fit(tile_.block_count());
  std::fill_n(items, tile_.block_count(), table.empty() ? 0 : table.front());  // for the padding
  for (Index row = 0; !table.empty() && row < tile_.blocks.rows; ++row) {
    std::copy_n(&table[(tile_.blocks.row + row) * plan_.blocks.cols + tile_.blocks.col],
                tile_.blocks.cols, items + row * tile_.across);
  }
  return items;
}

const float* TileQuantizer::find_block_amax() {
  if (prepass_.tiling.has_whole_blocks()) return maxima_.find(tile_, loader_);
  if (simd::largest_bits(loader_.values(), tile_.size()) >= numeric::kExponentMask) {
    loader_.remove_non_finite(tile_);
  }
  return gather(prepass_.block_amax, amax_);
}

void TileQuantizer::find_tensor_scales() {
  if (plan_.has_row_scales()) {
    const Index rows = tile_.rect.rows;
    const float* amax = nullptr;
    if (prepass_.row_amax.empty()) {
      simd::run_maxima(loader_.values(), rows, tile_.pitch, spread_.fit(rows));
      amax = spread_.data();
    } else {
      amax = &prepass_.row_amax[tile_.rect.row];
    }
    row_scales_.resize(rows);
    for (Index row = 0; row < rows; ++row) row_scales_[row] = plan_.tensor_scale_of(amax[row]);
  }
  tensor_scales_ = tensor_scale_arrays_.spread(tile_, row_scales_);
}

const Tile& TileQuantizer::start(Index index) {
  tile_ = prepass_.tiling.tile(index);
  loader_.load(tile_, prepass_.tiling.rect(index + 1));
  block_amax_ = find_block_amax();
  find_tensor_scales();
  if (extended_) {
    extended_->quantize(tile_, row_scales_);
    return tile_;
  }

  const Index blocks = tile_.block_count();
  float* scales = scales_.fit(blocks);
  float* factors = factors_.fit(blocks);
  if (!numeric::searches_scales(with_.rule)) {
    simd::block_scales(with_, block_amax_, tensor_scales_, blocks, scales, factors);
    return tile_;
  }
  if (prepass_.tiling.has_whole_blocks()) {
    search_.search(tile_, loader_.values(), block_amax_, tensor_scales_, loader_.take_prefetcher(),
                   scales);
  } else {
    gather(prepass_.block_scale, scales_);
  }
  simd::element_factors(with_, scales, tensor_scales_, blocks, factors);
  return tile_;
}

float TileQuantizer::wanted_scale(Index block, const numeric::TensorScale& tensor_scale) const {
  return extended_ ? extended_->block(block).wanted_scale
                   : numeric::wanted_scale(with_, block_amax_[block], tensor_scale);
}

void TileQuantizer::scale_elements() {
  const Index size = tile_.size();
  float* scaled = scaled_.fit(size);
  (with_.divides ? simd::divide : simd::multiply)(loader_.values(), spread(factors_.data()), size,
                                                  scaled);
  if (with_.stays_in_input_type)
    simd::round_values(with_.input, Rounding::nearest_even, scaled, nullptr, size, scaled, {});
  if (with_.has_prescale) simd::multiply(scaled, simd::uniform(with_.prescale), size, scaled);
  if (with_.zero_sign == ZeroSign::exact_zero_positive) simd::set_zero_signs(scaled, size, 0.0F);
  if (with_.zero_sign == ZeroSign::exact_zero_negative) simd::set_zero_signs(scaled, size, -0.0F);
}

const float* TileQuantizer::draw_random() {
  if (!numeric::is_stochastic(with_.rounding)) return nullptr;
  const Index across = tile_.pitch / numeric::kRandomRun;
  const Index runs = tile_.rect.rows * across;
  std::uint32_t* low = counter_low_.fit(runs);
  std::uint32_t* high = counter_high_.fit(runs);
  for (Index row = 0; row < tile_.rect.rows; ++row) {
    const std::uint64_t first = plan_.random_run(tile_.rect.row + row, tile_.rect.col);
    for (Index run = 0; run < across; ++run) {
      low[row * across + run] = numeric::low_half(first + run);
      high[row * across + run] = numeric::high_half(first + run);
    }
  }
  const simd::RandomKey key = {plan_.spec().seed, plan_.spec().stream,
                               numeric::bit_sharing(with_.element.format, with_.rounding)};
  simd::random_shares(key, low, high, runs, random_.fit(tile_.size()));
  return random_.data();
}

void TileQuantizer::round_elements() {
  const Index size = tile_.size();
  float* elements = elements_.fit(size);
  if (extended_) return extended_->mark_clipped(scaled_.fit(size));
  scale_elements();
  if (with_.searches_codes) {
    simd::search_elements(loader_.values(), spread(scales_.data()), size, elements,
                          loader_.take_prefetcher());
  } else {
    simd::round_values(with_.element, with_.rounding, scaled_.data(), draw_random(), size, elements,
                       loader_.take_prefetcher());
  }
  if (with_.zero_sign == ZeroSign::always_positive) simd::set_zero_signs(elements, size, 0.0F);
  if (prepass_.given) take_given();
}

// The marks of NaN and infinity are passed over, since no statistic includes those values.
void TileQuantizer::take_given() {
  const QuantizedTensor& given = *prepass_.given;
  const Rect& blocks = tile_.blocks;
  for (Index row = 0; row < blocks.rows; ++row) {
    for (Index col = 0; col < blocks.cols; ++col) {
      const Index block = (blocks.row + row) * plan_.blocks.cols + blocks.col + col;
      const float scale =
          numeric::scale_value(with_, read_scale_bits(given.scales, plan_.storage, block));
      if (!numeric::is_nan(scale)) scales_.data()[row * tile_.across + col] = scale;
    }
  }
  float* elements = elements_.data();
  for (Index row = 0; row < tile_.rect.rows; ++row) {
    for (Index col = 0; col < tile_.rect.cols; ++col) {
      elements[row * tile_.pitch + col] = numeric::decode(
          with_.element.format,
          read_code(given.codes, plan_.storage, tile_.rect.row + row, tile_.rect.col + col));
    }
  }
  for (const NonFinite& at : loader_.non_finite()) elements[at.row * tile_.pitch + at.col] = 0;
}

std::uint8_t* TileQuantizer::codes() {
  if (extended_) return extended_->packed_codes();
  // The encoder multiplies and rounds to nearest even. Whatever else a scheme needs comes first.
  const float* values = loader_.values();
  simd::Spread factors = simd::uniform(kOne);
  if (with_.rounding != Rounding::nearest_even || with_.zero_sign == ZeroSign::always_positive ||
      with_.element.format == numeric::kBF16) {
    round_elements();
    values = elements_.data();
  } else if (with_.divides || with_.has_prescale || with_.zero_sign != ZeroSign::kept ||
             !has_blocks_of_vectors()) {
    scale_elements();
    values = scaled_.data();
  } else {
    factors = spread(factors_.data());
  }
  std::uint8_t* codes = codes_.fit(round_up(tile_.size(), simd::kBatch) * 2);
  simd::encode(with_.element, values, factors, tile_.size(), plan_.storage.code_bits, codes,
               loader_.take_prefetcher());
  return codes;
}

const std::uint8_t* TileQuantizer::stored_scales() {
  if (extended_) return extended_->records();
  if (!numeric::has_byte_scales(with_))
    return reinterpret_cast<const std::uint8_t*>(scales_.data());
  std::uint8_t* codes = scale_codes_.fit(tile_.block_count());
  simd::encode(with_.scale, scales_.data(), simd::uniform(kOne), tile_.block_count(), 8, codes, {});
  return codes;
}

simd::Spread TileQuantizer::find_decode_factors() {
  if (with_.has_prescale) {
    stored_row_scales_ = row_scales_;
    for (numeric::TensorScale& tensor_scale : stored_row_scales_)
      tensor_scale = numeric::stored_tensor_scale(with_, tensor_scale);
    tensor_scales_ = tensor_scale_arrays_.spread(tile_, stored_row_scales_);
  }
  float* factors = decode_factors_.fit(tile_.block_count());
  simd::decode_factors(with_, numeric::stored_decoder(with_), scales_.data(), tensor_scales_,
                       tile_.block_count(), factors);
  return spread_blocks(tile_, factors, decode_spread_);
}

std::optional<simd::RoundTrip> TileQuantizer::round_trip() {
  const numeric::Format& element = with_.element.format;
  if (with_.rounding != Rounding::nearest_even || with_.divides || with_.has_prescale ||
      with_.searches_codes || prepass_.given || extended_ || element == numeric::kBF16 ||
      element.mantissa_bits == 0 || !has_blocks_of_vectors()) {
    return std::nullopt;
  }
  return simd::RoundTrip{with_.element, spread(factors_.data()), find_decode_factors()};
}

float* TileQuantizer::decode(float* out) {
  if (extended_) return extended_->decode(out);
  simd::multiply(elements_.data(), find_decode_factors(), tile_.size(), out);
  return out;
}

}  // namespace fp4lab::detail
