// A quantizer for some common schemes and finite values, and the passes that it makes.
#pragma once

#include <optional>

#include "cpu/executor.hpp"
#include "tensor/plan.hpp"

namespace fp4lab::detail {

/// Some of the equal stages into which a shortcut cuts a tensor, in the order of its memory.
struct Stages {
  static constexpr Index kCount = 32;

  Index from = 0;
  Index to = kCount;

  /// Their share of `items`.
  [[nodiscard]] Index first_of(Index items) const { return items * from / kCount; }
  [[nodiscard]] Index end_of(Index items) const { return items * to / kCount; }
};

/// Maxima are the FP32 bits of a magnitude after the transform, so NaN and infinity win. A
/// shortcut may also call a maximum infinite to leave the tensor to the pipeline.
class Shortcut {
 public:
  virtual ~Shortcut() = default;

  /// The maximum of `stages`, and perhaps of some values around them.
  [[nodiscard]] virtual std::uint32_t scan(Stages stages, const Executor& executor) const = 0;

  /// Stores codes and block scales, and returns the maximum of the values that it read. If that is
  /// not finite, what it stored is undefined.
  virtual std::uint32_t quantize(Stages stages, const numeric::TensorScale& tensor_scale,
                                 const QuantizedView& result, const Executor& executor) = 0;

  /// Roughly, the time of `scan` over that of `quantize`, on a tensor that no cache holds.
  [[nodiscard]] virtual double scan_cost() const = 0;
  /// Roughly, the bytes that one thread quantizes in the time that another tensor scale takes.
  [[nodiscard]] virtual Index setup_cost() const { return 0; }
  /// The items of work that the stages and the threads share.
  [[nodiscard]] virtual Index pieces() const = 0;

 protected:
  Shortcut() = default;
  Shortcut(const Shortcut&) = default;
  Shortcut& operator=(const Shortcut&) = default;
};

/// Whether codes that start at `codes`, in rows `pitch` apart, can and should bypass the cache.
bool should_stream(const QuantizedView& result, const std::uint8_t* codes, Index pitch);

/// The maximum of what the threads' calls of `work` return.
std::uint32_t largest_of(const Executor& executor, Index items, Index cost,
                         const std::function<std::uint32_t(Items&)>& work);

/// The stages to scan before any is quantized: all, unless reading the tensor twice is dear.
Index stages_to_scan(const Shortcut& shortcut, Index tensor_bytes, int threads);

/// Quantizes a tensor whose maximum is not known, and returns its tensor scale; or nothing, if a
/// value is not finite. After `scanned` stages it goes on under the largest value so far, and in
/// the end does those stages again that had another tensor scale. If the largest value keeps
/// rising, it scans the rest instead.
std::optional<numeric::TensorScale> quantize_under_running_maximum(Shortcut& shortcut,
                                                                   const Plan& plan, Index scanned,
                                                                   const QuantizedView& result,
                                                                   const Executor& executor);

}  // namespace fp4lab::detail
