// Quantizing and multiplying in GPU memory. No CUDA header is needed.
//
// Every span and view here lies in the GPU's memory; under `cuda-sim`, in the host's. A call
// queues its work on the stream and returns. It throws InputError for arguments that do not fit,
// SchemeError for a scheme that the GPU path lacks, and DeviceError if CUDA fails.
#pragma once

#include <cstdint>
#include <span>

#include "fp4lab/device.hpp"
#include "fp4lab/gemm.hpp"
#include "fp4lab/quantized.hpp"

namespace fp4lab::cuda {

struct Stream {
  void* handle = nullptr;  ///< A cudaStream_t of the current GPU; null is the default stream.
  Device device = "cuda";
};

/// A QuantizedTensor in memory that the caller owns. `storage_of` gives the size of each part.
struct QuantizedView {
  Scheme scheme;
  Shape shape{};
  std::span<std::uint8_t> codes{};
  std::span<std::uint8_t> scales{};
  ScaleLayout scale_layout = ScaleLayout::linear;
  /// When read, empty counts as 1. Quantizing needs it if the scheme has tensor scales.
  std::span<float> tensor_scale{};
  /// These may be empty, and are used only by a dialect that stores them. Without its own, a
  /// dialect decodes with `tensor_scale`, which can change the last bit.
  std::span<float> amax{};
  std::span<float> global_scale{};
  /// One value, or empty: how many inputs were NaN or infinite.
  std::span<std::int64_t> non_finite{};
};

/// The rows of `tensor` must be evenly spaced, and its values aligned to their size.
void quantize(const TensorView& tensor, const QuantizedView& result, const Stream& stream = {});

/// Both from the same reads of `tensor`. The scheme of `by_col` has `axis=col`, and that of
/// `by_row` does not.
void quantize(const TensorView& tensor, const QuantizedView& by_row, const QuantizedView& by_col,
              const Stream& stream = {});

void dequantize(const QuantizedView& tensor, std::span<float> values, const Stream& stream = {});

/// `d` receives M rows of N values, of the type `settings.output`.
void gemm(const QuantizedView& a, const QuantizedView& b, std::span<std::byte> d,
          const GemmSettings& settings = {}, const Epilogue& epilogue = {},
          const Stream& stream = {});

}  // namespace fp4lab::cuda
