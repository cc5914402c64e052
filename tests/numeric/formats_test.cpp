// Formats and rounding against tables and calculations written out here.
#include <array>
#include <cmath>
#include <limits>

#include "numeric/rounding.hpp"
#include "scheme/catalog.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using namespace numeric;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST_CASE("Each format has its published limits") {
  struct Limits {
    const char* name;
    int bits;
    float largest;
    float smallest;
  };
  for (const Limits& expected : {Limits{"e2m1", 4, 6, 0.5F},
                                 {"e2m3", 6, 7.5F, 0.125F},
                                 {"e3m2", 6, 28, 0.0625F},
                                 {"e4m3", 8, 448, 0x1p-9F},
                                 {"e5m2", 8, 57344, 0x1p-16F},
                                 {"e8m0", 8, 0x1p127F, 0x1p-127F},
                                 {"ue5m3", 8, 114688, 0x1p-17F},
                                 {"bf16", 16, 0x1.FEp127F, 0x1p-133F},
                                 {"fp16", 16, 65504, 0x1p-24F},
                                 {"int4", 4, 7, 1},
                                 {"int8", 8, 127, 1},
                                 {"e3m4", 8, 31, 0x1p-6F},
                                 {"ue4m4", 8, 496, 0x1p-10F}}) {
    CAPTURE(expected.name);
    const Format format = detail::find_format(expected.name).value();
    CHECK(total_bits(format) == expected.bits);
    CHECK(max_value(format) == expected.largest);
    CHECK(min_positive(format) == expected.smallest);
    CHECK(max_exponent(format) == std::ilogb(expected.largest));
    CHECK(detail::format_name(format) == expected.name);
  }
}

TEST_CASE("E2M1's ties go where each rounding says") {
  constexpr std::array kTies = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.0F};
  constexpr std::array kEven = {0.0F, 1.0F, 1.0F, 2.0F, 2.0F, 4.0F, 4.0F};
  constexpr std::array kValues = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  for (std::size_t i = 0; i < kTies.size(); ++i) {
    CHECK(round_to(kE2M1, -kTies[i]) == -kEven[i]);
    CHECK(round_to(kE2M1, kTies[i], Rounding::nearest_away) == kValues[i + 1]);
    CHECK(round_to(kE2M1, kTies[i], Rounding::nearest_toward_zero) == kValues[i]);
    CHECK(round_to(kE2M1, std::nextafter(kTies[i], 9.0F), Rounding::nearest_toward_zero) ==
          kValues[i + 1]);
    CHECK(round_to(kE2M1, std::nextafter(kValues[i + 1], 0.0F), Rounding::toward_zero) ==
          kValues[i]);
  }
}

TEST_CASE("Encoding saturates, keeps the sign of zero, and gives NaN all ones") {
  CHECK(encode(kE4M3, 1e9F) == 0x7E);
  CHECK(encode(kE5M2, -kInfinity) == 0xFB);
  CHECK(encode(kE2M1, -0.1F) == 8);
  CHECK(encode(kE2M1, -std::nanf("")) == 7);
  CHECK(encode(kE4M3, -std::nanf("")) == 0x7F);
  CHECK(encode(kInt4, -100) == 9);
  CHECK(encode(kInt4, -0.1F) == 0);
  CHECK(encode(kMxInt8, -1) == 0xC0);
  CHECK(encode(kE8M0, 0) == 0);
  CHECK(decode(kE5M2, 0xFC) == -kInfinity);
  CHECK(std::isnan(decode(kE8M0, 0xFF)));
}

}  // namespace
}  // namespace fp4lab::test
