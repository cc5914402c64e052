// All 2^32 FP32 inputs for each element format. It takes minutes, so it runs only when asked for.
#include <bit>
#include <cmath>
#include <numeric>

#include "fp4lab/quantize.hpp"
#include "numeric/rounding.hpp"
#include "support/catch.hpp"
#include "tensor/storage.hpp"

namespace fp4lab::test {
namespace {

/// Rounds rising magnitudes by walking up the format's values, with exact comparisons.
class Walker {
 public:
  explicit Walker(const numeric::Format& format) : format_(format), boundary_(midpoint()) {}

  std::uint32_t code_of(float magnitude) {
    while (magnitude > boundary_ || (magnitude == boundary_ && code_ % 2 == 1)) {
      ++code_;
      boundary_ = code_ < numeric::max_code(format_) ? midpoint() : HUGE_VAL;
    }
    return code_;
  }

 private:
  [[nodiscard]] double midpoint() const {
    return (double{numeric::decode(format_, code_)} + numeric::decode(format_, code_ + 1)) / 2;
  }

  numeric::Format format_;
  std::uint32_t code_ = 0;
  double boundary_;
};

std::int64_t count_wrong_codes(const Scheme& cast, std::uint32_t sign) {
  constexpr std::uint32_t kPiece = 1 << 16;
  const numeric::Format& format = cast.spec().element;
  const std::uint32_t sign_bit = 1U << (numeric::total_bits(format) - 1);
  const bool integer = format.encoding == numeric::Encoding::integer;
  const Storage storage = storage_of(cast, {kPiece});
  Walker walker(format);
  std::vector<std::uint32_t> inputs(kPiece);
  QuantizedTensor tuned{cast};
  std::int64_t wrong = 0;
  for (std::uint32_t first = 0; first < numeric::kSignBit; first += kPiece) {
    std::iota(inputs.begin(), inputs.end(), sign | first);
    quantize_into({as_bytes(std::span(inputs)), DType::f32, {kPiece}}, tuned, {.threads = 1});
    for (std::uint32_t i = 0; i < kPiece; ++i) {
      const auto value = std::bit_cast<float>(inputs[i]);
      std::uint32_t expected = sign_bit - 1;
      if (!std::isnan(value)) {
        expected = walker.code_of(std::min(std::abs(value), numeric::kFloatMax));
        if (sign != 0) expected = integer ? (0 - expected) % (2 * sign_bit) : expected | sign_bit;
      }
      wrong += numeric::encode(format, value) != expected ? 1 : 0;
      // A scheme marks an infinity where a conversion saturates it.
      if (!std::isinf(value))
        wrong += detail::read_code(tuned.codes, storage, 0, i) != expected ? 1 : 0;
    }
  }
  return wrong;
}

TEST_CASE("Every FP32 input gets the nearest code, on the scalar and the vector path", "[.long]") {
  for (const Scheme& cast :
       expand_sweep("fp16:element={e2m1,e2m3,e3m2,e4m3,e5m2,int4,int8,bf16,fp16}").schemes) {
    CAPTURE(cast.name());
    CHECK(count_wrong_codes(cast, 0) == 0);
    CHECK(count_wrong_codes(cast, numeric::kSignBit) == 0);
  }
}

}  // namespace
}  // namespace fp4lab::test
