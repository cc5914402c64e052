// The oracle alone against bytes that other libraries produced.
#include <algorithm>
#include <cstddef>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "fp4lab/files.hpp"
#include "oracle/bridge.hpp"
#include "support/catch.hpp"
#include "support/conformance.hpp"

namespace fp4lab::test {
namespace {

std::vector<std::byte> with_positive_zeros(std::span<const std::byte> packed) {
  std::vector<std::byte> codes(packed.begin(), packed.end());
  for (std::byte& pair : codes) {
    if ((pair & std::byte{0x0F}) == std::byte{0x08}) pair &= std::byte{0xF0};
    if ((pair & std::byte{0xF0}) == std::byte{0x80}) pair &= std::byte{0x0F};
  }
  return codes;
}

void check_part(const Checkpoint& expected, const std::string& name,
                std::span<const std::byte> found, bool ignore_zero_sign = false) {
  CAPTURE(name);
  REQUIRE(expected.contains(name) == !found.empty());
  if (found.empty()) return;
  const StoredTensor wanted = expected.read(name);
  CHECK((ignore_zero_sign ? with_positive_zeros(found) == with_positive_zeros(wanted.bytes())
                          : std::ranges::equal(found, wanted.bytes())));
}

void check_cases(std::size_t tensors_per_case) {
  const Checkpoint inputs(conformance_path("quantize/inputs.safetensors"));
  const auto cases =
      nlohmann::json::parse(std::ifstream(conformance_path("quantize/manifest.json")));
  REQUIRE(cases.size() == 34);
  std::mt19937 random(1);
  for (const auto& entry : cases) {
    const std::string title = entry.at("case");
    CAPTURE(title);
    const Scheme scheme(entry.at("scheme").get<std::string>());
    const Checkpoint expected(conformance_path("quantize/expected/" + title + ".safetensors"));
    std::vector<std::string> names = entry.at("tensors");
    std::ranges::shuffle(names, random);
    names.resize(std::min(names.size(), tensors_per_case));
    for (const std::string& name : names) {
      const StoredTensor input = inputs.read(name);
      const QuantizedTensor found = oracle_quantize(input.view(), scheme);
      check_part(expected, name + ".codes", as_bytes(std::span(found.codes)),
                 entry.at("zero_sign") == "ignore");
      check_part(expected, name + ".scales", as_bytes(std::span(found.scales)));
      check_part(expected, name + ".tensor_scale", as_bytes(std::span(found.tensor_scale)));
    }
  }
}

TEST_CASE("The oracle gives every library's bytes for some tensors of each case", "[conformance]") {
  check_cases(3);
}

TEST_CASE("The oracle gives every library's bytes for all tensors", "[.all-vectors]") {
  check_cases(SIZE_MAX);
}

}  // namespace
}  // namespace fp4lab::test
