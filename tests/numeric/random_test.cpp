#include <array>
#include <bit>
#include <cmath>

#include "numeric/hadamard.hpp"
#include "numeric/philox.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using namespace numeric;
using Words = std::array<std::uint32_t, 4>;

Words words(PhiloxWords drawn) {
  return std::to_array(drawn.word);
}

TEST_CASE("Philox gives Random123's known answers") {
  CHECK(words(philox(0, 0, 0)) == Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8});
  CHECK(words(philox(~0ULL, ~0ULL, ~0ULL)) ==
        Words{0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD});
  CHECK(words(philox(0x299F31D0A4093822, 0x85A308D3243F6A88, 0x0370734413198A2E)) ==
        Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1});
}

TEST_CASE("A word is shared as cvt.rs shares it") {
  const auto shares = [](BitSharing sharing) {
    Words result{};
    for (int place = 0; place < 4; ++place)
      result[place] = random_share(0x0F030201, place, sharing);
    return result;
  };
  CHECK(shares(BitSharing::e2m1x4) == Words{0x0301, 0x80C0, 0x0F02, 0x40F0});
  CHECK(shares(BitSharing::fp8x4) == Words{0x0201, 0x8040, 0x0F03, 0xC0F0});
  CHECK(shares(BitSharing::bytes) == Words{0x01, 0x02, 0x03, 0x0F});
}

TEST_CASE("Over all random bits, a value goes up exactly as often as its place in the step") {
  for (const Format& format : {kE2M1, kE3M2, kE4M3, kInt4, kFP16}) {
    for (const std::uint32_t code : {0U, 1U, 3U, max_code(format) - 1}) {
      const double low = decode(format, code);
      const double step = decode(format, code + 1) - low;
      for (const double place : {0.0, 0x1p-17, 0.01, 0.25, 1 / 3.0, 0.999}) {
        const auto value = static_cast<float>(low + place * step);
        const double fraction = (value - low) / step;
        CAPTURE(total_bits(format), code, value);
        const auto times_up = [&](Rounding rounding, std::uint32_t range) {
          std::uint32_t count = 0;
          for (std::uint32_t random = 0; random < range; ++random) {
            count += encode_magnitude(format, -value, rounding, random) - code;
          }
          return count;
        };
        CHECK(times_up(Rounding::stochastic, 65536) == std::floor(65536 * fraction));
        CHECK(times_up(Rounding::stochastic_8, 256) == std::floor(256 * fraction));
      }
    }
  }
}

TEST_CASE("The Hadamard transform is Sylvester's matrix after the signs") {
  for (int size = 2; size <= kLargestHadamard; size *= 2) {
    Hadamard transform{.size = size};
    draw_signs(transform, 0);
    const auto gain = static_cast<float>(1 / std::sqrt(static_cast<double>(size)));
    for (int i = 0; i < size; i += 1 + size / 8) {
      std::array<float, kLargestHadamard> run{};
      run[i] = 1;
      hadamard_forward(transform, run.data());
      const bool minus = ((philox(0, i / 128, 0).word[i % 128 / 32] >> (i % 32)) & 1) != 0;
      int wrong = 0;
      for (int j = 0; j < size; ++j) {
        const bool odd = std::popcount(static_cast<unsigned>(i & j)) % 2 == 1;
        wrong += run[j] != (odd != minus ? -gain : gain) ? 1 : 0;
      }
      CHECK(wrong == 0);
      hadamard_inverse(transform, run.data());
      CHECK_THAT(run[i], WithinAbs(1, 2e-7));
    }
  }
}

}  // namespace
}  // namespace fp4lab::test
