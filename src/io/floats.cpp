#include "io/floats.hpp"

namespace fp4lab::io {

std::vector<float> read_floats(const Checkpoint& checkpoint, const std::string& name) {
  const StoredTensor stored = checkpoint.read(name);
  const TensorView view = stored.view();
  std::vector<float> values(view.size());
  for (std::int64_t i = 0; i < view.size(); ++i) {
    values[i] = view.at(i / view.cols(), i % view.cols());
  }
  return values;
}

}  // namespace fp4lab::io
