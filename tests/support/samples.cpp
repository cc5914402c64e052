#include "support/samples.hpp"

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

namespace fp4lab::test {

std::vector<float> normal_values(std::int64_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    const std::uint64_t bits = random();
    const double radius = std::sqrt(-2 * std::log((static_cast<double>(bits >> 32) + 1) * 0x1p-32));
    const double turn = static_cast<double>(bits & 0xFFFFFFFF) * 0x1p-32;
    value = static_cast<float>(radius * std::cos(2 * std::numbers::pi * turn));
  }
  return values;
}

std::vector<float> uneven_values(std::int64_t count, std::uint64_t seed) {
  std::vector<float> values = normal_values(count, seed);
  std::mt19937_64 random(seed + 1);
  int exponent = 0;
  for (float& value : values) {
    if (random() % 20 == 0) exponent = static_cast<int>(random() % 13) - 8;
    value = std::ldexp(value, exponent);
  }
  return values;
}

std::vector<std::uint16_t> to_bf16(std::span<const float> values) {
  std::vector<std::uint16_t> codes;
  codes.reserve(values.size());
  for (const float value : values) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    codes.push_back(static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16));
  }
  return codes;
}

std::vector<float> transposed(std::span<const float> values, std::int64_t rows, std::int64_t cols) {
  std::vector<float> result(values.size());
  for (std::int64_t i = 0; i < rows * cols; ++i) result[i % cols * rows + i / cols] = values[i];
  return result;
}

}  // namespace fp4lab::test
