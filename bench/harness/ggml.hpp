// llama.cpp's libggml-base, loaded at run time so that the benchmarks build without it.
#pragma once

#include <cstdint>
#include <string>

namespace fp4lab::bench {

using GgmlQuantizer = void (*)(const float* values, void* blocks, std::int64_t count);

/// `quantize_row_FORMAT_ref` from the environment in FP4LAB_PEERS, or else from the system.
/// Null, after a note on standard error, if it is not there.
GgmlQuantizer find_ggml_quantizer(const std::string& format);

}  // namespace fp4lab::bench
