#include "cpu/executor.hpp"

#include <omp.h>

#include <atomic>
#include <exception>
#include <mutex>
#include <string>

#include "cpu/lent_threads.hpp"
#include "fp4lab/error.hpp"
#include "numeric/float_mode.hpp"

namespace fp4lab::detail {

struct Items::Shared {
  const Executor& executor;
  Index count;
  Index run;
  std::atomic<Index> taken{0};
};

Index Items::refill() {
  const Index first = shared_.taken.fetch_add(shared_.run, std::memory_order_relaxed);
  if (first >= shared_.count) return -1;
  if (reports_)
    shared_.executor.report(static_cast<double>(first) / static_cast<double>(shared_.count));
  next_ = first + 1;
  end_ = std::min(first + shared_.run, shared_.count);
  return first;
}

Executor::Executor(const Options& options) : options_(&options) {
  if (options.threads < 0) {
    throw InputError("the number of threads cannot be " + std::to_string(options.threads));
  }
}

Executor Executor::part(double from, double to) const {
  Executor result = *this;
  result.from_ = from_ + from * (to_ - from_);
  result.to_ = from_ + to * (to_ - from_);
  return result;
}

void Executor::report(double share) const {
  if (options_->progress) options_->progress(std::min(from_ + share * (to_ - from_), to_));
}

int Executor::most_threads() const {
  return threads() > 0 ? threads() : omp_get_max_threads();
}

void Executor::run(Index items, Index cost, const std::function<void(Items&)>& worker) const {
  constexpr Index kLeastWorkPerThread = 1 << 15;
  constexpr Index kMostWorkPerRun = 1 << 19;
  constexpr Index kMostThreads = 1024;
  if (items == 0) return;
  const Index threads = std::max<Index>(
      std::min({Index{most_threads()}, items, items * cost / kLeastWorkPerThread, kMostThreads}),
      1);
  // Long runs read memory in order; several runs a thread even out the finish.
  const Index run = std::max<Index>(std::min(kMostWorkPerRun / cost, items / (8 * threads)), 1);
  Items::Shared shared{*this, items, run};

  std::exception_ptr failure;
  const auto work = [&](bool on_calling_thread) {
    try {
      const numeric::DefaultFloatMode float_mode;
      Items mine(shared, on_calling_thread);
      worker(mine);
    } catch (...) {
      shared.taken = items;
#pragma omp critical(fp4lab_failure)
      if (!failure) failure = std::current_exception();
    }
  };
  if (threads == 1) {
    work(true);
  } else if (const LentThreads* lent = LentThreads::current()) {
    lent->run(static_cast<int>(threads), work);
  } else {
#pragma omp parallel num_threads(static_cast <int>(threads))
    work(omp_get_thread_num() == 0);
  }
  if (failure) std::rethrow_exception(failure);
}

// Runs are handed out in order, and a thread ends its own. So every item before a failed one is
// tried, and the lowest failure is the one that a single thread would meet.
void Executor::for_each(Index items, Index cost, const std::function<void(Index)>& work) const {
  std::mutex mutex;
  Index failed_item = items;
  std::exception_ptr failure;
  const auto attempt = [&](Index item) {
    try {
      work(item);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (item < failed_item) {
        failed_item = item;
        failure = std::current_exception();
      }
      throw;
    }
  };
  try {
    run(items, cost, [&](Items& own) {
      for (Index item = own.take(); item >= 0; item = own.take()) attempt(item);
    });
  } catch (...) {
    if (failure) std::rethrow_exception(failure);
    throw;
  }
}

}  // namespace fp4lab::detail
