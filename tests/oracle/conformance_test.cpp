// The oracle alone against bytes that other libraries produced.
#include "oracle/bridge.hpp"
#include "support/catch.hpp"
#include "support/library_cases.hpp"

namespace fp4lab::test {
namespace {

TEST_CASE("The oracle gives every library's bytes for one tensor of each case", "[conformance]") {
  check_library_cases(oracle_quantize, 1);
}

TEST_CASE("The oracle gives every library's bytes for all tensors", "[.all-vectors]") {
  check_library_cases(oracle_quantize);
}

}  // namespace
}  // namespace fp4lab::test
