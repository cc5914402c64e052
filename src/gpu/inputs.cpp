#include "gpu/inputs.hpp"

#include <fmt/format.h>

#include <cstring>

#include "numeric/philox.hpp"

namespace fp4lab::gpu {

TestVector random_matrix(detail::Extent extent, DType dtype, int spread, std::uint64_t seed) {
  using detail::Index;
  const Index bytes = dtype_bytes(dtype);
  TestVector matrix = {.name = fmt::format("random {}x{}", extent.rows, extent.cols),
                       .dtype = dtype,
                       .shape = {extent.rows, extent.cols},
                       .bytes = std::vector<std::byte>(extent.size() * bytes)};
  for (Index i = 0; i < extent.size(); ++i) {
    double sum = -0x1p33;
    for (const std::uint32_t word : numeric::philox(seed, i, 0).word) sum += word;
    const std::uint32_t size =
        numeric::philox(seed, i / extent.cols, 1 + i % extent.cols / 8).word[0];
    const double wide = sum * numeric::power_of_two(-31 - static_cast<int>(size % (spread + 1)));
    const auto value = static_cast<float>(wide);
    const std::uint32_t bits =
        bytes == 2 ? numeric::encode(dtype == DType::bf16 ? numeric::kBF16 : numeric::kFP16, value)
                   : numeric::to_bits(value);
    std::memcpy(&matrix.bytes[i * bytes], bytes == 8 ? static_cast<const void*>(&wide) : &bits,
                bytes);
  }
  return matrix;
}

}  // namespace fp4lab::gpu
