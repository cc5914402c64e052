// An export of fp4lab's against the schemes that its metadata names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/audit/measures.hpp"
#include "check/audit/originals.hpp"
#include "checkpoint/model.hpp"

namespace fp4lab::checking::audit {

class Replay {
 public:
  /// `original` is as it is stored.
  Replay(std::vector<Scheme> schemes, const std::vector<Weight>& weights,
         const Checkpoint& original);

  struct Match {
    Scheme scheme;
    /// Whether its block scales were rounded again, under a fused layer's tensor scale.
    bool is_rescaled = false;
  };

  /// The scheme under which the original gives the matrix's codes and scales, if any does.
  [[nodiscard]] std::optional<Match> match(const WeightReader& reader, RowRange matrix,
                                           const TensorView& original, const Originals& originals,
                                           const Options& options) const;

 private:
  std::vector<Scheme> schemes_;
  std::optional<checkpoint::Model> source_;  // the original, if it has codes that an export keeps
  std::map<std::string, std::vector<std::string>> fused_;  // the weights that share a tensor scale
  mutable std::map<std::string, float> largest_;           // of each of those sets' originals
};

}  // namespace fp4lab::checking::audit
