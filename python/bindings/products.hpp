#pragma once

#include "arrays.hpp"
#include "fp4lab/gemm.hpp"

namespace fp4lab::python {

/// An epilogue that keeps its arrays alive.
struct Addends {
  std::optional<Array> c;
  std::optional<Array> bias;
  std::optional<float> alpha;

  [[nodiscard]] Epilogue epilogue() const { return {view_of(c), view_of(bias), alpha}; }
};

}  // namespace fp4lab::python
