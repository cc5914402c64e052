// Goes through panels a batch at a time, and asks for the next batch's memory meanwhile.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/quantize/simd/panels.hpp"

namespace fp4lab::detail::simd {

/// The blocks that go through each step together. They stay in the first-level cache.
inline constexpr Index kBatchRows = 128;

/// Whether memory runs along a vector's blocks or across them. `flat` is `rows` for adjacent blocks
/// of 16.
enum class BlockLayout : std::uint8_t { flat, rows, columns };

template <Index kLanes>
class PanelWalk {
 public:
  /// Of a vector of blocks.
  struct Place {
    const std::byte* start;
    const std::byte* ahead;  // the first cache line to ask for on its behalf
    std::uint64_t run;       // of random bits
    Index row;               // in the results
  };

  struct Batch {
    Place places[kBatchRows / kLanes];
    Index count;
  };

  PanelWalk(const Panels& panels, std::uint64_t first_run, Index row_runs)
      : panels_(panels), first_run_(first_run), row_runs_(row_runs), step_(panels.source.row_step) {
    const Index bytes = panels.source.dtype == DType::f32 ? 4 : 2;
    if (panels.source.col_step != bytes) {
      layout_ = BlockLayout::columns;
      step_ = line_step_ = panels.source.col_step;
      sharing_ = kCacheLine / (kLanes * bytes);
      lines_ = width() / sharing_;
    } else if (step_ == width() * bytes) {
      if (width() == 16) layout_ = BlockLayout::flat;
      lines_ = kLanes * step_ / kCacheLine;
    } else {
      line_step_ = step_;
    }
    half_ = lines_ / 2 * line_step_;
    fill(*next_);
  }
  PanelWalk(const PanelWalk&) = delete;
  PanelWalk& operator=(const PanelWalk&) = delete;

  [[nodiscard]] BlockLayout layout() const { return layout_; }
  /// The source's step that is not the size of a value.
  [[nodiscard]] Index step() const { return step_; }
  [[nodiscard]] Index width() const { return panels_.block.cols; }
  [[nodiscard]] const Batch& batch() const { return *now_; }

  /// Goes to the first batch, and then to each next one. False at the end.
  bool advance() {
    if (is_past_end_) return false;
    fill(*now_);
    std::swap(now_, next_);
    return true;
  }

  /// Asks for one of the two halves of a vector of the next batch. A burst would stall the work.
  /// A compiler may drop a call that does nothing but prefetch.
  [[gnu::always_inline]] void prefetch(Index vector, Index half) const {
    const std::byte* const from = beyond(next_->places[vector].ahead, half * half_);
    const Index step = line_step_;
    const Index count = lines_ >> 1;
    // Unrolled, this loses a tenth of the rate on F32.
#pragma GCC unroll 1
    for (Index i = 0; i < count; ++i) __builtin_prefetch(beyond(from, i * step));
  }

 private:
  static constexpr Index kCacheLine = 64;

  /// For addresses that may leave the tensor.
  static const std::byte* beyond(const std::byte* from, Index bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(from) + bytes);
  }

  /// After the last batch comes the first of the panels that follow, which is only prefetched.
  [[gnu::noinline]] void fill(Batch& batch) {
    const PanelLoop& outer = panels_.outer;
    const PanelLoop inner = panels_.inner;
    const Index parts = panels_.rows() / kLanes;  // of a panel
    is_past_end_ = outer_ == outer.count;
    const std::byte* const start = is_past_end_ ? panels_.next : panels_.source.start;
    if (is_past_end_) outer_ = 0;
    Index count = 0;
    while (count < kBatchRows / kLanes && outer_ < outer.count) {
      const Index room = (kBatchRows - count * kLanes) / kPanelRows;
      const Index taken =
          std::min(inner.count - inner_, parts * kLanes > kPanelRows ? room / 2 : room);
      for (Index part = 0; part < parts; ++part) {
        const Index skipped = part * kLanes;
        const std::byte* at = beyond(
            start, outer_ * outer.bytes + inner_ * inner.bytes + skipped * panels_.source.row_step);
        std::uint64_t run =
            first_run_ + outer_ * outer.runs + inner_ * inner.runs + skipped * row_runs_;
        Index row = outer_ * outer.rows + inner_ * inner.rows + skipped;
        const Index mask = sharing_ - 1;
        const Index share = 2 * half_;
        const Index end = count + taken * parts;
        for (Index i = count + part; i < end; i += parts) {
          batch.places[i] = {at, beyond(at, (i & mask) * share), run, row};
          at = beyond(at, inner.bytes);
          run += inner.runs;
          row += inner.rows;
        }
      }
      count += taken * parts;
      inner_ += taken;
      if (inner_ == inner.count) inner_ = 0, ++outer_;
    }
    batch.count = count;
  }

  const Panels& panels_;
  std::uint64_t first_run_;
  Index row_runs_;
  Index step_;
  BlockLayout layout_ = BlockLayout::rows;
  Index lines_ = kLanes;  // to ask for, for each vector
  Index line_step_ = kCacheLine;
  Index half_ = 0;     // the bytes from the first of those lines to the middle one
  Index sharing_ = 1;  // the vectors that share cache lines
  Index outer_ = 0;
  Index inner_ = 0;
  bool is_past_end_ = false;
  Batch batches_[2] = {};
  Batch* now_ = batches_;
  Batch* next_ = batches_ + 1;
};

}  // namespace fp4lab::detail::simd
