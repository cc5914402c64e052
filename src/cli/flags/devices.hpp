// The flags that say where a command's work is done.
#pragma once

#include "cli/command.hpp"
#include "fp4lab/options.hpp"

namespace fp4lab::cli {

inline constexpr Flag kDevice = {
    "--device", "DEVICE",
    "cpu (the default), cuda, or cuda-sim: the GPU's kernels on the CPU, as in cuda-sim:sm_90a"};

/// From --threads and --device. Throws DeviceError if the device cannot be used.
Options run_options(const Arguments& arguments, const Device& by_default = {});

}  // namespace fp4lab::cli
