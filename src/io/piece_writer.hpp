#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "fp4lab/buffer.hpp"
#include "io/safetensors_writer.hpp"

namespace fp4lab::io {

/// One thread's way to write an entry of floats, a piece at a time. Linux takes less time over
/// writes that end on round offsets of the file, so the end of a piece waits for the next one.
class PieceWriter {
 public:
  explicit PieceWriter(const SafetensorsWriter::Parts& parts) : parts_(parts) {}

  /// `fill` receives the room for `count` values, of which the first is number `first`.
  template <class Fill>
  void write(std::int64_t first, std::int64_t count, const Fill& fill) {
    if (first != end_) flush();
    values_.resize(kRound + count);
    fill(std::span(values_).subspan(kRound));
    end_ = first + count;
    const std::int64_t ready = held_ + count;
    held_ = std::min(ready, (parts_.start / kValueBytes + end_) % kRound);
    write_out(end_ - ready, std::span(values_).last(ready).first(ready - held_));
    std::memmove(values_.data() + kRound - held_, values_.data() + kRound + count - held_,
                 held_ * sizeof(float));
  }

  /// Must follow the last piece.
  void flush() {
    if (held_ > 0) write_out(end_ - held_, std::span(values_).first(kRound).last(held_));
    held_ = 0;
  }

 private:
  static constexpr std::int64_t kValueBytes = sizeof(float);
  static constexpr std::int64_t kRound = 1 << 14;

  void write_out(std::int64_t first, std::span<const float> values) const {
    parts_.write(first * kValueBytes, std::as_bytes(values));
  }

  const SafetensorsWriter::Parts& parts_;
  Buffer<float> values_;  // those held back end at kRound, where a piece begins
  std::int64_t held_ = 0;
  std::int64_t end_ = 0;
};

}  // namespace fp4lab::io
