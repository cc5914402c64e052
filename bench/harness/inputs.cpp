#include "harness/inputs.hpp"

#include <algorithm>
#include <bit>
#include <random>
#include <span>
#include <vector>

#include "fp4lab/buffer.hpp"

namespace fp4lab::bench {
namespace {

std::uint16_t round_to_bf16(float value) {
  return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(value) + 0x8000) >> 16);
}

float widen_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

// Drawing every value from the distribution would take longer than a short benchmark does, so the
// values are picked at random from a pool.
Buffer<std::uint16_t> draw_gaussian() {
  constexpr int kPoolBits = 18;
  std::mt19937_64 random;
  std::normal_distribution<float> normal;
  std::vector<std::uint16_t> pool(1 << kPoolBits);
  std::ranges::generate(pool, [&] { return round_to_bf16(normal(random)); });

  Buffer<std::uint16_t> values(kValues);
  std::ranges::generate(values, [&] { return pool[random() >> (64 - kPoolBits)]; });
  // The pool's maximum recurs at once, which would flatter a quantizer that reads the values only
  // once. That of so many independent draws is about this, and lies in the middle on average.
  values[kValues / 2] = round_to_bf16(5.75F);
  return values;
}

const Buffer<std::uint16_t>& gaussian_bits() {
  static const Buffer<std::uint16_t> bits = draw_gaussian();
  return bits;
}

Buffer<float> widen(const Buffer<std::uint16_t>& bits) {
  Buffer<float> values(bits.size());
  std::ranges::transform(bits, values.begin(), widen_bf16);
  return values;
}

}  // namespace

const TensorView& gaussian_bf16() {
  static const TensorView view(std::as_bytes(std::span(gaussian_bits())), DType::bf16,
                               {kSide, kSide});
  return view;
}

const TensorView& gaussian_f32() {
  static const Buffer<float> values = widen(gaussian_bits());
  static const TensorView view(values, {kSide, kSide});
  return view;
}

}  // namespace fp4lab::bench
