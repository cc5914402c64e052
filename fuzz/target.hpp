// What every fuzzer shares. Each includes this once and defines `exercise`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "fp4lab/error.hpp"
#include "require.hpp"

namespace fp4lab::fuzz {

/// May refuse the input with an Error. Any other exception is a fault.
void exercise(std::string_view input);

}  // namespace fp4lab::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fp4lab::fuzz::exercise({reinterpret_cast<const char*>(data), size});
  } catch (const fp4lab::Error& error) {
    fp4lab::fuzz::require(*error.what() != '\0', "a refusal gives its cause");
  }
  return 0;
}
