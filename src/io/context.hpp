#pragma once

#include <string>
#include <string_view>

#include "fp4lab/error.hpp"

namespace fp4lab::io {

/// Runs `work`, and puts `where` in front of the message of any InputError from it.
template <class Work>
auto with_context(std::string_view where, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError(std::string(where) + ": " + error.what());
  }
}

inline std::string tensor_context(std::string_view name) {
  return "tensor '" + std::string(name) + "'";
}

inline std::string tensor_context(const std::string& file, std::string_view name) {
  return file + ": " + tensor_context(name);
}

}  // namespace fp4lab::io
