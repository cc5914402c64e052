// Data made by other libraries and by hardware, which lives outside the repository.
#pragma once

#include <filesystem>
#include <string_view>

namespace fp4lab::test {

/// Ends the program with the status that CTest reports as skipped. Catch2 2 cannot skip one test.
[[noreturn]] void end_as_skipped(const char* reason);

/// A path under FP4LAB_CONFORMANCE_DIR; throws if it is missing. Without that variable the
/// program ends as skipped, so call this only from tests tagged [conformance].
std::filesystem::path conformance_path(std::string_view relative);

}  // namespace fp4lab::test
