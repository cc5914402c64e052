#include "oracle/random_bits.hpp"

#include "oracle/grid.hpp"

namespace fp4lab::oracle {
namespace {

std::uint32_t low(std::uint64_t x) {
  return static_cast<std::uint32_t>(x);
}

std::uint32_t high(std::uint64_t x) {
  return static_cast<std::uint32_t>(x >> 32);
}

std::uint32_t reversed_16(std::uint32_t x) {
  std::uint32_t result = 0;
  for (int bit = 0; bit < 16; ++bit) result = 2 * result + ((x >> bit) & 1);
  return result;
}

}  // namespace

std::array<std::uint32_t, 4> philox(std::uint64_t key, std::uint64_t position,
                                    std::uint64_t stream) {
  std::array<std::uint32_t, 4> c = {low(position), high(position), low(stream), high(stream)};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint32_t k0 = low(key) + round * 0x9E3779B9U;
    const std::uint32_t k1 = high(key) + round * 0xBB67AE85U;
    const std::uint64_t first = std::uint64_t{0xD2511F53} * c[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * c[2];
    c = {high(second) ^ c[1] ^ k0, low(second), high(first) ^ c[3] ^ k1, low(first)};
  }
  return c;
}

std::uint32_t rounding_bits(const Scheme& scheme, std::int64_t row, std::int64_t col,
                            std::int64_t cols) {
  const std::int64_t number = row * pieces(cols, 16) * 16 + col;
  const std::uint32_t word = philox(scheme.seed, number / 16, scheme.stream)[number % 16 / 4];
  const std::array<std::uint32_t, 4> b = {word & 0xFF, (word >> 8) & 0xFF, (word >> 16) & 0xFF,
                                          word >> 24};
  if (scheme.rounding == Rounding::stochastic_8) return b[number % 4];

  const bool narrow = width(scheme.element) <= 4;
  const std::uint32_t first = narrow ? 256 * b[2] + b[0] : 256 * b[1] + b[0];
  const std::uint32_t third = narrow ? 256 * b[3] + b[1] : 256 * b[3] + b[2];
  return std::array{first, reversed_16(first), third, reversed_16(third)}[number % 4];
}

bool is_negated(const Scheme& scheme, int i) {
  if (scheme.signs == Signs::none) return false;
  const std::uint32_t word =
      scheme.signs == Signs::te ? 0xD7E8 : philox(scheme.signs_seed, i / 128, 0)[i % 128 / 32];
  return ((word >> (i % 32)) & 1) != 0;
}

}  // namespace fp4lab::oracle
