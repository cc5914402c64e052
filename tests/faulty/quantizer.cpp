#include "faulty/quantizer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "numeric/rounding.hpp"

namespace fp4lab::test {
namespace {

using namespace numeric;
using enum Quirk;

std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

std::uint32_t reversed16(std::uint32_t bits) {
  std::uint32_t result = 0;
  for (int i = 0; i < 16; ++i) result |= ((bits >> i) & 1U) << (15 - i);
  return result;
}

struct BlockScale {
  std::uint32_t stored;  // a byte, or the bits of an FP32 value
  float multiplier;
  float divisor;  // for a kernel that divides
};

class Quantizer {
 public:
  Quantizer(const Target& target, Matrix x, const Quirks& quirks, std::uint64_t seed)
      : target_(target), x_(std::move(x)), seed_(seed), random_(seed) {
    for (const Quirk quirk : quirks) quirks_.at(static_cast<int>(quirk)) = true;
    largest_ = has(fnuz) ? 240 : max_value(target.element);
    scale_rows_ = ceil_div(x_.rows, target.block_rows);
    scale_cols_ = ceil_div(x_.cols, target.block_cols);
    if (has(block_size_inferred)) target_.block_cols = ceil_div(x_.cols, scale_cols_);
    if (has(tail_scale_missing)) scale_cols_ = x_.cols / target.block_cols;
  }

  Output run() {
    if (has(input_to_bf16)) {
      for (float& value : x_.values) value = round_to(kBF16, value);
    }
    if (has(hadamard) || has(hadamard_as_matrix)) transform();
    choose_tensor_scale();
    if (has(reads_wrap)) {
      for (std::int64_t i = kIndexLimit; i < std::ssize(x_.values); ++i) {
        x_.values[i] = x_.values[i % kIndexLimit];
      }
    }
    draw_random_bits();
    codes_.resize(x_.values.size());
    output_.scaled.resize(x_.values.size());
    scales_.resize(scale_rows_ * scale_cols_);
    for (std::int64_t i = 0; i < std::ssize(scales_); ++i) quantize_block(i);
    lose_writes();
    store_codes();
    store_scales();
    return std::move(output_);
  }

 private:
  [[nodiscard]] bool has(Quirk quirk) const { return quirks_[static_cast<int>(quirk)]; }
  [[nodiscard]] bool is_fp4() const { return target_.element == kE2M1; }

  /// Like rcp.approx: a fixed function of its argument, up to one unit off unless it is exact.
  [[nodiscard]] float reciprocal(float value) const {
    const float result = 1 / value;
    const std::uint64_t mantissa = to_bits(value) & kMantissaMask;
    if (!has(approximate_reciprocal) || mantissa == 0 || !std::isnormal(result)) return result;
    const std::uint64_t hash = (mantissa + seed_) * 0x9E3779B97F4A7C15 >> 40;
    return from_bits(to_bits(result) + static_cast<std::uint32_t>(hash % 3) - 1);
  }

  [[nodiscard]] float quotient(float a, float b) const {
    return has(approximate_reciprocal) ? a * reciprocal(b) : a / b;
  }

  void transform() {
    for (std::size_t start = 0; start < x_.values.size(); start += 16) {
      std::array<float, 16> in{};
      for (unsigned i = 0; i < 16; ++i)
        in[i] = x_.values[start + i] * (0xD7E8 >> i & 1 ? -1.F : 1.F);
      std::array<float, 16> out{};
      if (has(hadamard_as_matrix)) {
        for (unsigned i = 0; i < 16; ++i) {
          for (unsigned step = 0; step < 16; ++step) {
            const unsigned j = (step * (2 * seed_ + 1)) % 16;
            out[i] += in[j] * (std::popcount(i & j) % 2 == 0 ? 0.25F : -0.25F);
          }
        }
      } else {
        for (unsigned stride = 1; stride < 16; stride *= 2, in = out) {
          for (unsigned i = 0; i < 16; ++i) {
            out[i] = (i & stride) == 0 ? in[i] + in[i + stride] : in[i - stride] - in[i];
          }
        }
        for (float& value : out) value *= 0.25F;
      }
      const bool narrow = x_.dtype == DType::bf16 && !has(hadamard_left_in_fp32);
      for (int i = 0; i < 16; ++i) x_.values[start + i] = narrow ? round_to(kBF16, out[i]) : out[i];
    }
  }

  void choose_tensor_scale() {
    for (const float value : x_.values) {
      if (std::isfinite(value)) amax_ = std::max(amax_, std::abs(value));
    }
    if (has(amax_too_small)) amax_ /= 4;
    if (target_.scaling != Scaling::two_level) return;
    const float top = (has(tensor_scale_without_six) ? 1.F : 6.F) *
                      (has(tensor_scale_aims_at_256) ? 256.F : 448.F);
    if ((amax_ > 0 || has(zero_unguarded)) && !has(tensor_scale_one)) {
      encode_ = has(vllm_order) ? 1 / amax_ * top : top / amax_;
      decode_ = has(divides) ? amax_ / top : reciprocal(encode_);
    }
    if (!has(tensor_scale_dropped))
      output_.tensor_scale = {has(reciprocal_stored) ? encode_ : decode_};
    if (has(reciprocal_used)) std::swap(encode_, decode_);
  }

  [[nodiscard]] BlockScale e4m3_scale(float amax) const {
    float wanted = amax * (encode_ * reciprocal(6));
    if (has(divides)) wanted = amax / 6 / decode_;
    if (has(vllm_order)) wanted = encode_ * (amax * reciprocal(6));
    std::uint32_t byte =
        encode(kE4M3, wanted, has(rule_up) ? Rounding::away_from_zero : Rounding::nearest_even);
    if (has(no_saturation) && wanted > 464) byte = 0x7F;
    if (has(floor_at_normal)) byte = std::max(byte, 8U);
    if (has(floor_at_subnormal)) byte = std::max(byte, 1U);
    if (has(subnormal_scales_flushed) && byte < 8) byte = 0;
    const float step = (has(scale_unrounded) ? wanted : decode(kE4M3, byte)) * decode_;
    if (step == 0 && has(vllm_order)) return {byte, 0, step};
    return {byte, std::min(reciprocal(step), kFloatMax), step};
  }

  [[nodiscard]] BlockScale e8m0_scale(float amax) const {
    int exponent = -127;
    if (std::isinf(amax)) {
      exponent = 127;
    } else if (amax > 0) {
      exponent = std::ilogb(amax) - std::ilogb(largest_);
      const float mantissa = std::scalbn(amax, -std::ilogb(amax));
      if (has(rule_ceil) && mantissa > 1) ++exponent;
      if (has(rule_even) && mantissa >= (is_fp4() ? 1.75F : 1.9375F)) ++exponent;
      const double logarithm = std::log2(static_cast<double>(amax * reciprocal(largest_)));
      if (has(rule_up)) exponent = static_cast<int>(std::ceil(std::max(logarithm, -127.0)));
      if (has(rule_nearest)) exponent = static_cast<int>(std::lround(std::max(logarithm, -127.0)));
    }
    exponent = std::clamp(exponent, has(floor_at_normal) ? -126 : -127, 127);
    const float step = has(scale_unrounded) && amax > 0 ? amax / largest_ : power_of_two(exponent);
    return {static_cast<std::uint32_t>(exponent + 127), std::min(1 / step, kFloatMax), step};
  }

  [[nodiscard]] BlockScale fp32_scale(float amax) const {
    if (target_.block_cols == kWhole && !has(amax_floor)) amax = amax_;
    if ((amax == 0 && !has(zero_unguarded)) || has(tensor_scale_one)) return {to_bits(1), 1, 1};
    const float top = has(tensor_scale_aims_at_256) ? 256 : largest_;
    const float exact = amax == 0 ? top / amax : std::min(quotient(top, amax), kFloatMax);
    const float rounded = has(rule_up) ? from_bits(to_bits(exact) & kExponentMask) : exact;
    const float step = has(divides) ? amax / top : reciprocal(rounded);
    const float stored = has(tensor_scale_dropped) ? 1 : has(reciprocal_stored) ? rounded : step;
    if (has(reciprocal_used)) return {to_bits(stored), step, rounded};
    return {to_bits(stored), has(scale_unrounded) ? exact : rounded, step};
  }

  [[nodiscard]] BlockScale scale_for(float amax) const {
    if (has(amax_floor)) amax = std::max(amax, 1e-10F);
    BlockScale scale = target_.scaling == Scaling::two_level      ? e4m3_scale(amax)
                       : target_.scaling == Scaling::power_of_two ? e8m0_scale(amax)
                                                                  : fp32_scale(amax);
    if (has(multiplier_to_bf16)) scale.multiplier = round_to(kBF16, scale.multiplier);
    if (amax == 0 && has(zero_unguarded)) scale.multiplier = std::numeric_limits<float>::infinity();
    if (amax == 0 && has(zero_gets_nan_scale)) scale.stored = nan_scale();
    return scale;
  }

  [[nodiscard]] std::uint32_t nan_scale() const {
    if (target_.scaling == Scaling::fp32) return kQuietNan;
    return target_.scaling == Scaling::two_level ? 0x7F : 0xFF;
  }

  void draw_random_bits() {
    if (!has(random_bits)) return;
    bits_.resize(x_.values.size());
    for (std::int64_t i = 0; i < std::ssize(bits_); ++i) {
      bits_[i] =
          static_cast<std::uint16_t>(random_()) & (has(random_bits_one_short) ? 0x7FFF : 0xFFFF);
      if (has(random_bits_shared) && i % x_.cols % 2 == 1) bits_[i] = reversed16(bits_[i - 1]);
      if (has(random_bits_per_column)) bits_[i] = bits_[i % x_.cols];
      if (has(random_bits_constant)) bits_[i] = 0x5A5A;
    }
  }

  [[nodiscard]] std::uint32_t cast(float scaled, std::int64_t index) const {
    const Format& format = target_.element;
    if (has(nan_ignored)) scaled = std::fmin(std::fmax(scaled, -largest_), largest_);
    if (has(no_saturation) && !is_fp4() && std::abs(scaled) > 464) return scaled < 0 ? 0xFF : 0x7F;
    if (has(fnuz)) {  // The bias is one more, 0x7F is 240, and there is no -0.
      const std::uint32_t size =
          std::abs(scaled) > 232 ? 0x7F : encode(format, 2 * std::abs(scaled));
      return size | (scaled < 0 && size != 0 ? 0x80 : 0);
    }
    if (has(random_bits)) return encode(format, scaled, Rounding::stochastic, bits_[index]);
    if (has(ties_away)) return encode(format, scaled, Rounding::nearest_away);
    if (has(ties_toward_zero)) return encode(format, scaled, Rounding::nearest_toward_zero);
    return encode(format, scaled, has(truncates) ? Rounding::toward_zero : Rounding::nearest_even);
  }

  void quantize_block(std::int64_t block) {
    const std::int64_t top = block / scale_cols_ * target_.block_rows;
    const std::int64_t left = block % scale_cols_ * target_.block_cols;
    const std::int64_t bottom = std::min(top + target_.block_rows, x_.rows);
    const std::int64_t width = std::min(target_.block_cols, x_.cols - left);
    if (has(tail_skipped) && width < target_.block_cols) return;

    float amax = 0;
    const std::int64_t read = has(tail_reads_on) ? target_.block_cols : width;
    for (std::int64_t row = top; row < bottom; ++row) {
      const std::int64_t start = row * x_.cols + left;
      for (std::int64_t i = start; i < std::min(start + read, std::ssize(x_.values)); ++i) {
        if (std::isfinite(x_.values[i])) amax = std::max(amax, std::abs(x_.values[i]));
      }
    }
    const BlockScale scale = scale_for(amax);
    scales_[block] = scale.stored;
    for (std::int64_t row = top; row < bottom; ++row) {
      for (std::int64_t i = row * x_.cols + left; i < row * x_.cols + left + width; ++i) {
        const bool divide = has(divides) && scale.divisor != 0;
        const float scaled =
            divide ? x_.values[i] / scale.divisor : x_.values[i] * scale.multiplier;
        output_.scaled[i] = has(product_to_bf16) ? round_to(kBF16, scaled) : scaled;
        codes_[i] = static_cast<std::uint8_t>(cast(output_.scaled[i], i));
      }
    }
  }

  void lose_writes() {
    if (has(codes_unwritten)) std::ranges::fill(codes_, 0);
    if (has(scales_unwritten)) std::ranges::fill(scales_, 0);
    std::int64_t written = has(writes_stop) ? kIndexLimit : -1;
    if (has(last_rows_zero) || has(last_rows_stale)) written = (x_.rows - 1) / 64 * 64 * x_.cols;
    if (written < 0) return;
    const std::uint8_t stale = has(last_rows_stale) ? 0x55 : 0;
    std::fill(codes_.begin() + written, codes_.end(), is_fp4() ? stale & 0xF : stale);
    std::fill(scales_.begin() + ceil_div(written, target_.block_cols), scales_.end(),
              stale * 0x01010101U);
  }

  void store_codes() {
    if (!is_fp4()) {
      output_.codes = codes_;
      return;
    }
    for (std::int64_t row = 0; row < x_.rows; ++row) {
      for (std::int64_t col = 0; col < x_.cols; col += 2) {
        int low = codes_[row * x_.cols + col];
        int high = col + 1 < x_.cols ? codes_[row * x_.cols + col + 1] : 0;
        if (has(nibbles_swapped)) std::swap(low, high);
        output_.codes.push_back(static_cast<std::uint8_t>(low | high << 4));
      }
    }
  }

  void store_scales() {
    const std::int64_t tile = has(scales_128x4) ? 128 : has(scales_8x4) ? 8 : 0;
    const std::int64_t width = target_.scaling == Scaling::fp32 ? 4 : 1;
    const std::int64_t slots =
        tile == 0 ? std::ssize(scales_)
                  : ceil_div(scale_rows_, tile) * tile * ceil_div(scale_cols_, 4) * 4;
    output_.scales.assign(slots * width, has(padding_nan) ? 0x7F : 0);
    if (has(padding_stale)) {
      for (std::uint8_t& byte : output_.scales) byte = static_cast<std::uint8_t>(random_());
    }
    for (std::int64_t i = 0; i < std::ssize(scales_); ++i) {
      const std::int64_t row = i / scale_cols_;
      const std::int64_t col = i % scale_cols_;
      std::int64_t at = has(scales_transposed) ? col * scale_rows_ + row : i;
      if (tile != 0) at = swizzled_index(row, col, scale_cols_, tile);
      if (width == 1) output_.scales[at] = static_cast<std::uint8_t>(scales_[i]);
      if (width == 4) std::memcpy(&output_.scales[at * 4], &scales_[i], 4);
    }
    if (has(padding_cut)) output_.scales.resize(scale_rows_ * ceil_div(scale_cols_, 4) * 4);
  }

  Target target_;
  Matrix x_;
  std::uint64_t seed_;
  std::mt19937_64 random_;
  std::array<bool, 64> quirks_{};
  float largest_ = 0;
  std::int64_t scale_rows_ = 0;
  std::int64_t scale_cols_ = 0;
  float amax_ = 0;
  float encode_ = 1;
  float decode_ = 1;
  std::vector<std::uint32_t> bits_;
  std::vector<std::uint8_t> codes_;
  std::vector<std::uint32_t> scales_;
  Output output_;
};

}  // namespace

Dump Output::dump(ScaleLayout declared) const {
  return {.codes = {std::as_bytes(std::span(codes))},
          .scales = {std::as_bytes(std::span(scales))},
          .scale_layout = declared,
          .tensor_scale = tensor_scale};
}

Output run_quantizer(const Target& target, Matrix x, const Quirks& quirks, std::uint64_t seed) {
  return Quantizer(target, std::move(x), quirks, seed).run();
}

std::int64_t swizzled_index(std::int64_t row, std::int64_t col, std::int64_t cols,
                            std::int64_t tile_rows) {
  const std::int64_t tile = row / tile_rows * ceil_div(cols, 4) + col / 4;
  const std::int64_t within = tile_rows == 8 ? row % 8 * 4 : row % 32 * 16 + row % 128 / 32 * 4;
  return tile * tile_rows * 4 + within + col % 4;
}

}  // namespace fp4lab::test
