#include "cpu/quantize/shortcut.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

namespace fp4lab::detail {

bool should_stream(const QuantizedView& result, const std::uint8_t* codes, Index pitch) {
  constexpr std::size_t kLeastBytes = std::size_t{1} << 23;
  constexpr std::uintptr_t kCacheLine = 64;
  return result.codes.size() >= kLeastBytes &&
         (reinterpret_cast<std::uintptr_t>(codes) | pitch) % kCacheLine == 0;
}

std::uint32_t largest_of(const Executor& executor, Index items, Index cost,
                         const std::function<std::uint32_t(Items&)>& work) {
  std::uint32_t largest = 0;
  std::mutex mutex;
  executor.run(items, cost, [&](Items& own) {
    const std::uint32_t found = work(own);
    const std::lock_guard lock(mutex);
    largest = std::max(largest, found);
  });
  return largest;
}

Index stages_to_scan(const Shortcut& shortcut, Index tensor_bytes, int threads) {
  // Less than this is read again from the cache.
  constexpr Index kLeastBytes = Index{1} << 23;
  // Threads wait for each other after each stage, which takes several pieces to even out.
  const Index least_pieces = Stages::kCount * (threads == 1 ? 1 : Index{4} * threads);
  // One thread takes up each new maximum, and the saved reading has to pay for two or three.
  const Index least_bytes = std::max(kLeastBytes, 16 * shortcut.setup_cost() * threads);
  if (tensor_bytes < least_bytes || shortcut.pieces() < least_pieces) return Stages::kCount;
  // If the maximum may lie anywhere, a share x of the tensor holds it with the chance x. Quantizing
  // the next stage in place of scanning it pays once x exceeds 1 - scan_cost.
  return std::lround((1 - shortcut.scan_cost()) * Stages::kCount);
}

std::optional<numeric::TensorScale> quantize_under_running_maximum(Shortcut& shortcut,
                                                                   const Plan& plan, Index scanned,
                                                                   const QuantizedView& result,
                                                                   const Executor& executor) {
  // Of the progress, the first pass stands for a quarter if it only scans.
  const auto reached = [&](Index stage) {
    return static_cast<double>(2 * stage - scanned) / (4 * Stages::kCount);
  };
  std::uint32_t largest = shortcut.scan({0, scanned}, executor.part(0, reached(scanned)));
  const auto tensor_scale = [&] { return plan.tensor_scale_of(numeric::from_bits(largest)); };
  Index spoiled = scanned;
  // Values in no order seldom raise the maximum this often.
  int rises_left = 4;
  // On a busy machine each wait for the other threads can take a time slice, so they meet seldom.
  const Index step = executor.most_threads() == 1 ? 1 : ceil_div(Stages::kCount - scanned, 3);
  for (Index stage = scanned; stage < Stages::kCount && largest < numeric::kExponentMask;
       stage += step) {
    const Index end = std::min(stage + step, Stages::kCount);
    if (rises_left == 0) {
      const Executor rest = executor.part(reached(stage), reached(Stages::kCount));
      largest = std::max(largest, shortcut.scan({stage, Stages::kCount}, rest));
      spoiled = Stages::kCount;
      break;
    }
    const std::uint32_t found = shortcut.quantize({stage, end}, tensor_scale(), result,
                                                  executor.part(reached(stage), reached(end)));
    if (found <= largest) continue;
    largest = found;
    spoiled = end;
    --rises_left;
  }
  if (largest >= numeric::kExponentMask) return std::nullopt;
  const std::uint32_t found = shortcut.quantize({0, spoiled}, tensor_scale(), result,
                                                executor.part(reached(Stages::kCount), 1));
  return found < numeric::kExponentMask ? std::optional(tensor_scale()) : std::nullopt;
}

}  // namespace fp4lab::detail
