#include "support/conformance.hpp"

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace fp4lab::test {

void end_as_skipped(const char* reason) {
  constexpr int kSkipped = 77;
  std::printf("Skipped: %s.\n", reason);
  std::fflush(stdout);
  std::_Exit(kSkipped);
}

std::filesystem::path conformance_path(std::string_view relative) {
  const char* root = std::getenv("FP4LAB_CONFORMANCE_DIR");
  if (root == nullptr || *root == '\0') end_as_skipped("FP4LAB_CONFORMANCE_DIR is not set");
  auto path = std::filesystem::path(root) / relative;
  if (!std::filesystem::exists(path)) throw std::runtime_error(path.string() + " is missing");
  return path;
}

}  // namespace fp4lab::test
