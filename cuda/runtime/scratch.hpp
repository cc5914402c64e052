// Things that last for one piece of work on a GPU.
#pragma once

#include <exception>
#include <span>
#include <vector>

#include "runtime/gpu.hpp"

namespace fp4lab::gpu {

/// Memory that is released, in the stream's order, at the end of the scope.
class Scratch {
 public:
  explicit Scratch(Gpu& gpu) : gpu_(gpu) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  /// Throws if a release fails, unless an earlier error is on its way out.
  ~Scratch() noexcept(false);

  [[nodiscard]] Gpu& gpu() const { return gpu_; }

  /// Not initialised.
  template <class T>
  std::span<T> take(Index count) {
    return {static_cast<T*>(take_bytes(count * Index{sizeof(T)})), static_cast<std::size_t>(count)};
  }

  template <class T>
  std::span<T> zeros(Index count) {
    const std::span<T> items = take<T>(count);
    gpu_.fill(items.data(), 0, static_cast<Index>(items.size_bytes()));
    return items;
  }

  /// A copy of the host's items, which are free again on return.
  template <class Items>
  auto upload(const Items& host) {
    const auto items = take<typename Items::value_type>(std::ssize(host));
    gpu_.copy(items.data(), host.data(), static_cast<Index>(items.size_bytes()));
    gpu_.wait();
    return items;
  }

 private:
  void* take_bytes(Index bytes);

  Gpu& gpu_;
  std::vector<void*> taken_;
  int exceptions_ = std::uncaught_exceptions();
};

/// Returns when the items have arrived.
template <class T>
void download(Gpu& gpu, std::span<T> items, void* host) {
  gpu.copy(host, items.data(), static_cast<Index>(items.size_bytes()));
  gpu.wait();
}

class ProfilerRange {
 public:
  ProfilerRange(Gpu& gpu, const std::string& name) : gpu_(gpu) { gpu.begin_range(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { gpu_.end_range(); }

 private:
  Gpu& gpu_;
};

}  // namespace fp4lab::gpu
