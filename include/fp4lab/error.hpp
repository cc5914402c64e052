#pragma once

#include <stdexcept>

namespace fp4lab {

/// The base of everything that the library throws. Messages are written for end users.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A scheme string that cannot be parsed, whose keys have no meaning together, or that the chosen
/// device lacks.
class SchemeError : public Error {
 public:
  using Error::Error;
};

/// A file, tensor or argument that cannot be used.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A file that could not be written. Nothing is left under its name.
class OutputError : public Error {
 public:
  using Error::Error;
};

/// A GPU that cannot be used, or a CUDA call that failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace fp4lab
