// Which of a file's tensors are quantized or measured, unless the user names others.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/roles.hpp"

namespace fp4lab::checkpoint {

enum class Use {
  taken,       // a model's linear weight, or any tensor of a dump
  on_request,  // the rest of a model's floats
  never,       // what is not floats, or is a quantizer's own
  undecoded,   // as `never`, but a linear weight, without which a total would mislead
};

struct Choice {
  TensorRole role{};
  Use use = Use::taken;
  std::string reason{};  // why it is not taken

  /// `is_named` says that the user chose tensors by name.
  [[nodiscard]] bool is_taken(bool is_named) const {
    return use == Use::taken || (is_named && use == Use::on_request);
  }
  /// The axis that blocks run along, where that is not the last of `shape`.
  [[nodiscard]] std::optional<int> moved_axis(const Shape& shape) const;
};

/// One for each entry.
std::vector<Choice> choose_tensors(const Checkpoint& checkpoint);
/// The same for tensors in memory. Any type but "F32" stands for one that is not floats.
std::vector<Choice> choose_tensors(std::span<const Entry> entries);

}  // namespace fp4lab::checkpoint
