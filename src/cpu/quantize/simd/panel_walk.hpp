// Goes through panels a batch at a time, and asks for the next batch's memory meanwhile.
#pragma once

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
    fill(batches_[1]);
  }

  [[nodiscard]] BlockLayout layout() const { return layout_; }
  /// The source's step that is not the size of a value.
  [[nodiscard]] Index step() const { return step_; }
  [[nodiscard]] Index width() const { return panels_.block.cols; }
  [[nodiscard]] const Batch& batch() const { return batches_[now_]; }

  /// Goes to the first batch, and then to each next one. False at the end.
  bool advance() {
    if (is_past_end_) return false;
    fill(batches_[now_]);
    now_ ^= 1;
    return true;
  }

  /// Asks for one of the two halves of a vector of the next batch. A burst would stall the work.
  /// A compiler may drop a call that does nothing but prefetch.
  [[gnu::always_inline]] void prefetch(Index vector, Index half) const {
    const std::byte* const from = batches_[now_ ^ 1].places[vector].ahead;
    const Index count = lines_ >> 1;
    Index at = half * count * line_step_;
#pragma GCC unroll 1
    for (Index i = 0; i < count; ++i, at += line_step_) __builtin_prefetch(beyond(from, at));
  }

 private:
  static constexpr Index kCacheLine = 64;

  /// For addresses that may leave the tensor.
  static const std::byte* beyond(const std::byte* from, Index bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(from) + bytes);
  }

  /// After the last batch comes the first of the panels that follow, which is only prefetched.
  void fill(Batch& batch) {
    const PanelLoop outer = panels_.outer;
    const PanelLoop inner = panels_.inner;
    const Index rows = panels_.rows();
    const Index row_step = panels_.source.row_step;
    const Index share = lines_ * line_step_;
    is_past_end_ = outer_ == outer.count;
    const std::byte* const start = is_past_end_ ? panels_.next : panels_.source.start;
    Index i = is_past_end_ ? 0 : outer_;
    Index j = inner_;
    Index count = 0;
    while (count < kBatchRows / kLanes && i < outer.count) {
      for (Index row = 0; row < rows; row += kLanes, ++count) {
        const std::byte* const at =
            beyond(start, i * outer.bytes + j * inner.bytes + row * row_step);
        batch.places[count] = {at, beyond(at, (count & (sharing_ - 1)) * share),
                               first_run_ + i * outer.runs + j * inner.runs + row * row_runs_,
                               i * outer.rows + j * inner.rows + row};
      }
      if (++j == inner.count) j = 0, ++i;
    }
    batch.count = count;
    outer_ = i;
    inner_ = j;
  }

  const Panels& panels_;
  std::uint64_t first_run_;
  Index row_runs_;
  Index step_;
  BlockLayout layout_ = BlockLayout::rows;
  Index lines_ = kLanes;  // to ask for, for each vector
  Index line_step_ = kCacheLine;
  Index sharing_ = 1;  // the vectors that share cache lines
  Index outer_ = 0;
  Index inner_ = 0;
  bool is_past_end_ = false;
  Batch batches_[2] = {};
  Index now_ = 0;
};

}  // namespace fp4lab::detail::simd
