// What the kernels are given, and how a verdict on them is read.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "faulty/quantizer.hpp"

namespace fp4lab::test {

/// A matrix in its own type, as the checker takes it.
class Tensor {
 public:
  explicit Tensor(const Matrix& matrix);
  [[nodiscard]] TensorView view() const { return {bytes_, dtype_, shape_}; }

 private:
  std::vector<std::byte> bytes_;
  DType dtype_;
  Shape shape_;
};

Matrix rounded(Matrix matrix, DType dtype);
Matrix transposed(const Matrix& matrix);
/// The top left corner.
Matrix sliced(const Matrix& matrix, std::int64_t rows, std::int64_t cols);

enum class Source { vectors, sample };

/// The test vector of that name, or a part of the recorded sample made to serve the same purpose.
/// Two more names are known: `fp32` has full mantissas, and `faint` is tiny throughout.
const Matrix& input(Source source, const Target& target, const std::string& name);

/// The target's scheme with more keys, as in "rht=16".
Scheme scheme_of(const Target& target, std::string_view keys = "");

/// The ids, sorted and without repeats, with spaces between them.
std::string ids_of(const std::vector<Finding>& findings, const std::set<std::string>& ignored = {});

/// Threads would only be in the way of tensors this small.
inline const Options kOneThread{.threads = 1};

}  // namespace fp4lab::test
