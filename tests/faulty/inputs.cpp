#include "faulty/inputs.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <stdexcept>

#include "fp4lab/files.hpp"
#include "fp4lab/vectors.hpp"
#include "numeric/rounding.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

const numeric::Format& format_of(DType dtype) {
  return dtype == DType::bf16 ? numeric::kBF16 : numeric::kFP16;
}

Matrix matrix_of(const TensorView& view) {
  Matrix matrix{view.rows(), view.cols(), {}, view.dtype()};
  for (std::int64_t i = 0; i < view.size(); ++i) {
    matrix.values.push_back(view.at(i / view.cols(), i % view.cols()));
  }
  return matrix;
}

Matrix from_vectors(const Target& target, const std::string& name) {
  const bool fp32 = name == "fp32";
  static std::map<std::pair<std::string, bool>, std::vector<TestVector>> made;
  std::vector<TestVector>& vectors = made[{target.scheme, fp32}];
  if (vectors.empty()) vectors = test_vectors(target.scheme, fp32 ? DType::f32 : DType::bf16);
  for (const TestVector& vector : vectors) {
    if (vector.name != (fp32 ? "distinct" : name)) continue;
    const Matrix x = matrix_of(vector.view());
    // Blocks of 128 have the largest vectors by far, and two blocks to a row will do.
    return x.cols >= 1024 ? sliced(x, 128, 256) : x;
  }
  throw std::invalid_argument("no test vector is called " + name);
}

/// Raises each block's maximum until its scale is a power of two. Otherwise no value but a chance
/// one is a tie beyond the reach of last-bit arithmetic.
void make_scales_exact(Matrix& x, const Target& target) {
  const auto raise = [](std::span<float> values, float largest) {
    float& top = *std::ranges::max_element(values, {}, [](float value) { return std::abs(value); });
    top = std::copysign(largest * std::exp2(std::ceil(std::log2(std::abs(top) / largest))), top);
  };
  const std::size_t width = std::min<std::size_t>(target.block_cols, x.values.size());
  for (std::size_t start = 0; start < x.values.size(); start += width) {
    raise(std::span(x.values).subspan(start, width), numeric::max_value(target.element));
  }
  if (target.scaling == Scaling::two_level) raise(x.values, 2688);
}

Matrix from_sample(const Target& target, const std::string& name) {
  static const Matrix whole = [] {
    const StoredTensor stored = Checkpoint(FP4LAB_SAMPLE).read("layers.1.mlp.up_proj.x");
    return matrix_of(stored.view());
  }();
  const std::int64_t block = target.block_cols == kWhole ? 32 : target.block_cols;
  if (name == "off_grid") return sliced(whole, 135, (block == 128 ? 3 : 5) * block);
  if (name == "tail") return sliced(whole, 50, 3 * block + block / 4);
  Matrix x = sliced(whole, 128, std::clamp<std::int64_t>(4 * block, 64, 256));
  if (name == "ties" && target.scaling != Scaling::power_of_two) make_scales_exact(x, target);
  if (name == "fp32") x.dtype = DType::f32;
  for (std::int64_t i = 0; i < std::ssize(x.values); ++i) {
    float& value = x.values[i];
    const bool chosen = i / block % 7 == 3;
    if (name == "all_zero" || (name == "zeros" && chosen)) value = 0;
    if (name == "fp32") value *= 1.2345678F;
    if (name == "non_finite" && i % 1001 == 500) value = std::numeric_limits<float>::quiet_NaN();
    if (name == "tiny" && chosen) {
      const int lowest = target.scaling == Scaling::two_level ? -10 : -118;
      value = std::ldexp(value, lowest - static_cast<int>(i / block % 10));
      value = numeric::round_to(numeric::kBF16, value);
    }
  }
  return x;
}

}  // namespace

Tensor::Tensor(const Matrix& matrix)
    : bytes_(matrix.values.size() * dtype_bytes(matrix.dtype)),
      dtype_(matrix.dtype),
      shape_{matrix.rows, matrix.cols} {
  for (std::size_t i = 0; i < matrix.values.size(); ++i) {
    const float value = matrix.values[i];
    if (dtype_ == DType::f32) {
      std::memcpy(&bytes_[4 * i], &value, 4);
      continue;
    }
    // The cast saturates, and infinity is the code after the largest.
    const auto code = static_cast<std::uint16_t>(numeric::encode(format_of(dtype_), value) +
                                                 (std::isinf(value) ? 1 : 0));
    std::memcpy(&bytes_[2 * i], &code, 2);
  }
}

Matrix rounded(Matrix matrix, DType dtype) {
  matrix.dtype = dtype;
  for (float& value : matrix.values) {
    if (dtype != DType::f32 && std::isfinite(value))
      value = numeric::round_to(format_of(dtype), value);
  }
  return matrix;
}

Matrix transposed(const Matrix& matrix) {
  return {matrix.cols, matrix.rows, transposed(matrix.values, matrix.rows, matrix.cols),
          matrix.dtype};
}

Matrix sliced(const Matrix& matrix, std::int64_t rows, std::int64_t cols) {
  Matrix result{rows, cols, {}, matrix.dtype};
  for (std::int64_t i = 0; i < rows * cols; ++i) {
    result.values.push_back(matrix.values.at(i / cols * matrix.cols + i % cols));
  }
  return result;
}

const Matrix& input(Source source, const Target& target, const std::string& name) {
  static std::map<std::string, Matrix> made;
  Matrix& x = made[fmt::format("{} {} {}", static_cast<int>(source), target.scheme, name)];
  if (!x.values.empty()) return x;
  if (name == "faint") {
    x = input(source, target, "dialects");
    const float largest = std::ranges::max(x.values);
    for (float& value : x.values) value = std::ldexp(value, -38 - std::ilogb(largest));
    return x = rounded(x, x.dtype);
  }
  return x = source == Source::vectors ? from_vectors(target, name) : from_sample(target, name);
}

Scheme scheme_of(const Target& target, std::string_view keys) {
  const std::string_view base = target.scheme;
  if (keys.empty()) return Scheme(base);
  return Scheme(fmt::format("{}{}{}", base, base.find(':') == base.npos ? ':' : ',', keys));
}

std::string ids_of(const std::vector<Finding>& findings, const std::set<std::string>& ignored) {
  std::set<std::string> ids;
  for (const Finding& finding : findings) {
    if (!ignored.contains(finding.id)) ids.insert(finding.id);
  }
  return fmt::format("{}", fmt::join(ids, " "));
}

}  // namespace fp4lab::test
