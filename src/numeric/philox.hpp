// Philox4x32-10 (Salmon et al., 2011), and how stochastic rounding spends its words.
#pragma once

#include <cstdint>

#include "numeric/bits.hpp"
#include "numeric/rounding.hpp"

namespace fp4lab::numeric {

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::uint32_t kPhiloxMultiplier0 = 0xD2511F53U;
inline constexpr std::uint32_t kPhiloxMultiplier1 = 0xCD9E8D57U;
inline constexpr std::uint32_t kPhiloxKeyStep0 = 0x9E3779B9U;
inline constexpr std::uint32_t kPhiloxKeyStep1 = 0xBB67AE85U;

/// One call of Philox serves this many elements, four to a word.
inline constexpr int kRandomRun = 16;

struct PhiloxWords {
  std::uint32_t word[4];
};

FP4LAB_HD constexpr std::uint32_t low_half(std::uint64_t value) {
  return static_cast<std::uint32_t>(value);
}

FP4LAB_HD constexpr std::uint32_t high_half(std::uint64_t value) {
  return static_cast<std::uint32_t>(value >> 32);
}

FP4LAB_HD constexpr PhiloxWords philox(std::uint64_t key, std::uint64_t counter,
                                       std::uint64_t stream) {
  PhiloxWords c = {{low_half(counter), high_half(counter), low_half(stream), high_half(stream)}};
  std::uint32_t key0 = low_half(key);
  std::uint32_t key1 = high_half(key);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const std::uint64_t product0 = std::uint64_t{kPhiloxMultiplier0} * c.word[0];
    const std::uint64_t product1 = std::uint64_t{kPhiloxMultiplier1} * c.word[2];
    c = {{high_half(product1) ^ c.word[1] ^ key0, low_half(product1),
          high_half(product0) ^ c.word[3] ^ key1, low_half(product0)}};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return c;
}

/// How one word is shared among four elements.
enum class BitSharing : std::uint8_t {
  bytes,   // a byte each
  e2m1x4,  // cvt.rs to four nibbles: bytes 0 and 2, then 1 and 3, each pair also reversed
  fp8x4,   // cvt.rs to four bytes: the low half, then the high half, each also reversed
};

FP4LAB_HD constexpr BitSharing bit_sharing(const Format& element, Rounding rounding) {
  if (rounding == Rounding::stochastic_8) return BitSharing::bytes;
  return total_bits(element) <= 4 ? BitSharing::e2m1x4 : BitSharing::fp8x4;
}

FP4LAB_HD inline std::uint32_t reverse_16_bits(std::uint32_t value) {
#ifdef __CUDA_ARCH__
  return __brev(value) >> 16;
#else
  std::uint32_t reversed = 0;
  for (int bit = 0; bit < 16; ++bit) reversed |= ((value >> bit) & 1U) << (15 - bit);
  return reversed;
#endif
}

/// The random number of element `place`, from 0 to 3, of the four that `word` serves.
FP4LAB_HD inline std::uint32_t random_share(std::uint32_t word, int place, BitSharing sharing) {
  if (sharing == BitSharing::bytes) return (word >> (8 * place)) & 0xFFU;
  const int pair = place / 2;
  const std::uint32_t bits =
      sharing == BitSharing::fp8x4
          ? (word >> (16 * pair)) & 0xFFFFU
          : ((word >> (8 * pair)) & 0xFFU) | ((word >> (8 * pair + 8)) & 0xFF00U);
  return place % 2 == 0 ? bits : reverse_16_bits(bits);
}

}  // namespace fp4lab::numeric
