#pragma once

#include <atomic>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <thread>

#include "tensor/index.hpp"

namespace fp4lab::detail {

/// Lets threads prepare the items of a loop side by side, and then finish them in order.
class Turns {
 public:
  /// Does both for the next item. Once either has thrown, no item is begun or finished any more.
  template <class Prepare, class Finish>
  void take(const Prepare& prepare, const Finish& finish) {
    if (turn_ == kNobody) return;  // what this thread prepared last may still be unfinished
    const Index item = taken_++;
    try {
      prepare(item);
      if (!wait_for(item)) return;
      finish();
    } catch (...) {
      pass_to(kNobody);
      throw;
    }
    pass_to(item + 1);
  }

 private:
  static constexpr Index kNobody = std::numeric_limits<Index>::max();

  bool wait_for(Index item) {
    // Most waits are shorter than it takes to wake a thread.
    constexpr int kTries = 200;
    for (int i = 0; i < kTries && turn_ < item; ++i) std::this_thread::yield();
    std::unique_lock lock(mutex_);
    passed_.wait(lock, [&] { return turn_ >= item; });
    return turn_ == item;
  }

  void pass_to(Index item) {
    {
      const std::lock_guard lock(mutex_);
      if (turn_ < item) turn_ = item;
    }
    passed_.notify_all();
  }

  std::atomic<Index> taken_{0};
  std::atomic<Index> turn_{0};
  std::mutex mutex_;
  std::condition_variable passed_;
};

}  // namespace fp4lab::detail
