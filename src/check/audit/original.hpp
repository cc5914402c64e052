// A stored weight against the one that it was made from.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "check/audit/true_error.hpp"
#include "fp4lab/verdict.hpp"

namespace fp4lab::auditing {

class Originals {
 public:
  Originals(const Checkpoint& quantized, const Checkpoint& original, int threads);

  /// The entry of that name, or the only one that differs from it by a prefix, such as `model.`.
  /// Null if there is none of floats.
  [[nodiscard]] const Entry* find(const std::string& name) const;
  [[nodiscard]] const Checkpoint& checkpoint() const { return original_; }
  /// The type that the model had in memory, if the entries that stayed floats show another one.
  [[nodiscard]] std::optional<DType> loaded_as() const { return loaded_as_; }

 private:
  Checkpoint original_;
  std::unordered_map<std::string, const Entry*> by_tail_;  // null where two share one
  std::optional<DType> loaded_as_;
};

/// The original of each of the reader's matrices, transposed if it is stored so. Nothing if the
/// shapes do not agree.
std::optional<std::vector<TensorView>> original_matrices(const io::PackedReader& reader,
                                                         const TensorView& original,
                                                         const detail::Job& job);

struct Comparison {
  Verdict verdict = Verdict::exact;
  std::vector<Finding> findings{};
  std::vector<Scheme> matches{};
  ErrorStats error{};
};

/// `recorded` is the scheme, where the file states it.
Comparison compare(const io::PackedReader& reader, io::RowRange matrix, const TensorView& original,
                   std::optional<DType> loaded_as, const std::optional<Scheme>& recorded,
                   const detail::Job& job);

}  // namespace fp4lab::auditing
