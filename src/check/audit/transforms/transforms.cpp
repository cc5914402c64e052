#include "check/audit/transforms/transforms.hpp"

#include "check/audit/transforms/rotation.hpp"
#include "check/audit/transforms/smoothing.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::checking::audit {

struct Transforms::Parts {
  Parts(const Originals& originals, bool is_declared)
      : pairs(originals), is_rotation_declared(is_declared) {}

  EntryPairs pairs;
  bool is_rotation_declared;
  Smoothing smoothing{pairs};
  Rotation rotation{pairs};
};

Transforms::Transforms(const Originals& originals, bool is_rotation_declared)
    : parts_(std::make_unique<Parts>(originals, is_rotation_declared)) {}

Transforms::~Transforms() = default;

std::optional<Transformed> Transforms::transformed(const std::string& name) {
  std::optional<Transformed> found = parts_->smoothing.smoothed(name);
  return found ? found : parts_->rotation.by_stored_matrices(name);
}

std::optional<Finding> Transforms::explanation(const std::string& name) {
  const std::optional<Finding> found = parts_->rotation.with_embedding(name);
  return found ? found : parts_->smoothing.of_vector(name);
}

std::optional<Finding> Transforms::left_out_of_rotation(const std::string& name) {
  return parts_->rotation.left_out(name);
}

std::optional<Finding> Transforms::unknown_rotation(const std::string& name) const {
  const std::optional<Pair> pair =
      parts_->is_rotation_declared ? parts_->pairs.load(name) : std::nullopt;
  if (!pair || !has_same_size(pair->stored, pair->original) ||
      cosine(pair->stored, pair->original) > 0.5) {
    return std::nullopt;
  }
  return Finding{"rotated",
                 "The configuration declares a rotation, and the weight has the original's norm, "
                 "but no rotation that the checkpoint shows gives its values.",
                 "Compare it with the model as it was after the rotation."};
}

bool is_rotation(const Entry& entry) {
  return (entry.name.ends_with("_input.weight") || entry.name.ends_with("_output.weight")) &&
         entry.shape.size() == 2 && entry.shape[0] == entry.shape[1] && entry.shape[0] > 0 &&
         io::stored_type(entry.type).dtype;
}

}  // namespace fp4lab::checking::audit
