// NVIDIA's cuBLASLt, loaded when it is first needed.
#pragma once

#include "runtime/scratch.hpp"

namespace fp4lab::gpu {

/// Nothing if the library cannot be loaded.
std::optional<std::string> cublaslt_version();

/// `device` is the current GPU. Throws DeviceError.
void cublaslt_multiply(const LibraryProduct& product, int device, Scratch& scratch, void* stream);

}  // namespace fp4lab::gpu
