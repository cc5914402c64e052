// Memory for the length of one call, on the device where its tensors lie.
#pragma once

#include <optional>

#include "fp4lab/quantized.hpp"
#include "ops/device.hpp"
#include "runtime/scratch.hpp"

namespace fp4lab::detail {

class Room {
 public:
  /// `scratch` is null for the host.
  Room(const Device& device, gpu::Scratch* scratch) : device_(device), scratch_(scratch) {}

  [[nodiscard]] gpu::Scratch* scratch() const { return scratch_; }

  /// Not initialised.
  template <class T>
  std::span<T> take(std::int64_t count) {
    if (scratch_ != nullptr) return scratch_->take<T>(count);
    Buffer<std::byte>& bytes = on_host_.emplace_back(count * sizeof(T));
    return {reinterpret_cast<T*>(bytes.data()), static_cast<std::size_t>(count)};
  }

  /// Parts to quantize into.
  QuantizedView parts(const Scheme& scheme, const Shape& shape,
                      ScaleLayout layout = ScaleLayout::linear);

 private:
  Device device_;
  gpu::Scratch* scratch_;
  std::vector<Buffer<std::byte>> on_host_;
};

/// What `work` returns, given a Room on the device.
template <class Work>
auto with_room(const Device& device, const Options& options, const Work& work) {
  if (device.kind() == Device::Kind::cpu) {
    Room room(device, nullptr);
    return work(room);
  }
  const auto gpu = gpu::gpu_for({device}, options);
  gpu::Scratch scratch(*gpu);
  Room room(device, &scratch);
  return work(room);
}

}  // namespace fp4lab::detail
