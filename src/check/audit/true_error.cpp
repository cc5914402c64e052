#include "check/audit/true_error.hpp"

#include <algorithm>
#include <cmath>

#include "numeric/format.hpp"
#include "quantize/packed_rows.hpp"
#include "tensor/access.hpp"

namespace fp4lab::auditing {
namespace {

using detail::Index;

/// `limit` is the largest value that the block could hold.
void add_pair(double original, double stored, double limit, TrueError& sums) {
  ErrorStats& stats = sums.stats;
  if (!std::isfinite(original)) {
    ++stats.non_finite;
    return;
  }
  ++stats.values;
  stats.signal += original * original;
  if (!std::isfinite(stored)) {
    ++sums.broken;
    sums.is_lossless = false;
    return;
  }
  const double error = stored - original;
  const bool flushed = (stored == 0) & (original != 0);
  stats.flushed += static_cast<Index>(flushed);
  stats.clipped += static_cast<Index>(!flushed & (std::abs(original) > limit));
  stats.squared_error += error * error;
  stats.error_sum += error;
  stats.error_dot_signal += error * original;
  stats.max_error = std::max(stats.max_error, std::abs(error));
  sums.is_lossless &= std::abs(error) <= std::abs(stored) * 0x1p-8;
  sums.stored_signal += stored * stored;
  sums.product += stored * original;
}

/// `first_row` is that of the slab in `original`.
TrueError measure_slab(const io::PackedReader& reader, io::RowRange slab,
                       const TensorView& original, Index first_row) {
  const io::PackedWeight& weight = reader.weight();
  const Index block = io::block_size(weight.format);
  const numeric::Format& format = io::scale_format(weight.format);
  const double level = reader.level(slab.first).value_or(1);
  const double largest = 6 * (weight.level.divides ? 1 / level : level);
  const Buffer<std::uint8_t> scales = reader.read(slab).scales;
  Buffer<float> stored(slab.count * reader.cols());
  detail::decode_rows(reader, slab, stored);

  const DType dtype = original.dtype();
  const Index item = dtype_bytes(dtype);
  const Index step = detail::col_stride(original) * item;
  TrueError sums;
  Index at = 0;
  for (Index row = 0; row < slab.count; ++row) {
    const std::byte* line =
        original.memory().data() + detail::row_offset(original, first_row + row) * item;
    for (Index col = 0; col < reader.cols();) {
      const double limit = largest * numeric::decode(format, scales[at / block]);
      for (const Index end = col + block; col < end; ++col, ++at) {
        add_pair(detail::read_value(line + col * step, dtype), stored[at], limit, sums);
      }
    }
  }
  sums.stats.elements = sums.stats.values;
  sums.stats.stored_bits = 4 * at + 8 * std::ssize(scales);
  return sums;
}

}  // namespace

double TrueError::cosine() const {
  return product / std::sqrt(stats.signal) / std::sqrt(stored_signal);
}

TrueError measure_error(const io::PackedReader& reader, io::RowRange matrix,
                        const TensorView& original, const detail::Job& job) {
  const std::vector<io::RowRange> slabs = reader.slabs(matrix);
  std::vector<TrueError> parts(slabs.size());
  job.run(std::ssize(slabs), slabs[0].count * reader.cols(), [&](detail::Items& items) {
    for (Index i = items.take(); i >= 0; i = items.take()) {
      parts[i] = measure_slab(reader, slabs[i], original, slabs[i].first - matrix.first);
    }
  });
  // In the order of the rows, so that the threads change no bit.
  TrueError total;
  for (const TrueError& part : parts) {
    total.stats += part.stats;
    total.is_lossless &= part.is_lossless;
    total.broken += part.broken;
    total.stored_signal += part.stored_signal;
    total.product += part.product;
  }
  if (reader.level(matrix.first)) total.stats.stored_bits += 32;
  if (total.broken > 0) total.stats.squared_error = total.stats.max_error = HUGE_VAL;
  return total;
}

}  // namespace fp4lab::auditing
