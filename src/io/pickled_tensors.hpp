// Finding the tensors in a pickle's graph, and naming them by the way to them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/pickle.hpp"

namespace fp4lab::io {

struct PickledTensor {
  enum class Kind : std::uint8_t {
    torch,  // the arguments are those of torch._utils._rebuild_tensor and its later versions
    numpy,  // the object is an ndarray
  };

  std::string name;
  Kind kind;
  const Pickled* object;
  const Pickled* arguments;
};

struct PickledTensors {
  std::vector<PickledTensor> tensors;
  std::vector<std::string> notes;  // on what was skipped
};

/// Looks into dicts, lists, tuples and modules. Keys and indices are joined with dots, and `stem`
/// stands in front unless the root has keys. Throws InputError beyond the limits.
PickledTensors find_tensors(const Pickled& root, const std::string& stem);

}  // namespace fp4lab::io
