#include "support/same_bits.hpp"

#include <fmt/format.h>

#include <cstring>

namespace fp4lab::test {
namespace {

template <class T>
std::string first_difference(std::string_view part, std::span<const T> found,
                             std::span<const T> expected) {
  if (found.size() != expected.size()) {
    return fmt::format("{}: {} items, not {}. ", part, found.size(), expected.size());
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    std::uint32_t ours = 0;
    std::uint32_t theirs = 0;
    std::memcpy(&ours, &found[i], sizeof(T));
    std::memcpy(&theirs, &expected[i], sizeof(T));
    if (ours == theirs) continue;
    return fmt::format("{}[{}]: {} ({:#x}), not {} ({:#x}). ", part, i, found[i], ours, expected[i],
                       theirs);
  }
  return "";
}

}  // namespace

std::string difference(std::span<const float> found, std::span<const float> expected) {
  return first_difference("values", found, expected);
}

std::string difference(const QuantizedTensor& found, const QuantizedTensor& expected) {
  return first_difference<float>("tensor_scale", found.tensor_scale, expected.tensor_scale) +
         first_difference<float>("amax", found.amax, expected.amax) +
         first_difference<float>("global_scale", found.global_scale, expected.global_scale) +
         first_difference<std::uint8_t>("scales", found.scales, expected.scales) +
         first_difference<std::uint8_t>("codes", found.codes, expected.codes) +
         (found.non_finite == expected.non_finite
              ? ""
              : fmt::format("non_finite: {}, not {}.", found.non_finite, expected.non_finite));
}

}  // namespace fp4lab::test
