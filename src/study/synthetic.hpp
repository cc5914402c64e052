// Seeded random tensors, with the same bits on every machine.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "fp4lab/buffer.hpp"
#include "fp4lab/options.hpp"
#include "fp4lab/tensor.hpp"

namespace fp4lab::study {

enum class Law : std::uint8_t { normal, laplace, student_t, outlier_channels };

inline constexpr std::array<std::string_view, 4> kLawNames = {"normal", "laplace", "student-t",
                                                              "outlier-channels"};

struct Synthetic {
  Law law = Law::normal;
  Shape shape{};
  DType dtype = DType::f32;  // or BF16
  std::uint64_t seed = 0;
  double deviation = 1;  // of the ordinary channels, where there are outliers
  double degrees = 3;    // of freedom, for Student's t; above 2
  double outlier_share = 0.01;
  double outlier_gain = 20;
};

class DrawnTensor {
 public:
  /// Tensors of one seed and different streams are independent.
  DrawnTensor(const Synthetic& synthetic, std::uint32_t stream, const Options& options);

  [[nodiscard]] TensorView view() const { return {bytes_, dtype_, shape_}; }

 private:
  Buffer<std::byte> bytes_;
  DType dtype_;
  Shape shape_;
};

}  // namespace fp4lab::study
