// As much of the real cuBLASLt as works without a GPU. CTest hides any that there is.
#include "runtime/cublaslt.hpp"

#include "sim/simulator.hpp"
#include "support/catch.hpp"
#include "support/conformance.hpp"

namespace fp4lab::test {
namespace {

TEST_CASE("cuBLASLt takes every description, and then finds no GPU", "[.cublaslt]") {
  if (!gpu::cublaslt_version()) end_as_skipped("libcublasLt.so cannot be loaded");
  const auto simulator = gpu::sim::open_simulator({});
  gpu::Scratch scratch(*simulator);
  std::byte* memory = scratch.take<std::byte>(256).data();
  for (const auto type : {gpu::LibraryType::e2m1, gpu::LibraryType::e4m3, gpu::LibraryType::bf16}) {
    const gpu::LibraryProduct::Operand operand = {
        memory, type, type == gpu::LibraryType::bf16 ? nullptr : memory};
    CHECK_THROWS_WITH(
        gpu::cublaslt_multiply({16, 3, 64, operand, operand, nullptr, memory}, 0, scratch, nullptr),
        contains("cublasLtCreate failed"));
  }
}

}  // namespace
}  // namespace fp4lab::test
