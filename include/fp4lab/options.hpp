#pragma once

#include <functional>

#include "fp4lab/device.hpp"

namespace fp4lab {

/// How work is run. What decides a result is in the `*Settings` of each call, and never here.
struct Options {
  /// 0 takes OpenMP's default, which is every core unless OMP_NUM_THREADS says otherwise.
  int threads = 0;
  /// Called now and then on the calling thread with the share done, from 0 to 1. An exception
  /// thrown from it stops the work and reaches the caller.
  std::function<void(double)> progress{};
  /// Tensors stay in the host's memory, and are copied to a GPU and back. A scheme that the device
  /// lacks is a SchemeError; nothing moves to the CPU by itself.
  Device device{};
};

}  // namespace fp4lab
