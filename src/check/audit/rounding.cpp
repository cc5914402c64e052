#include "check/audit/rounding.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "check/audit/true_error.hpp"
#include "numeric/rounding.hpp"

namespace fp4lab::auditing {
namespace {

using detail::Index;

/// A quotient and a scale that are each rounded to BF16 move a tie by less than this share.
constexpr float kTieSlack = 1.0F / 64;
/// The limits below are about twice the extremes of SmolLM2-135M under GPTQ.
constexpr double kLeastRowCosine = 0.3;
constexpr double kMostDeviations = 16;
constexpr double kMostRunDeviations = 7;
constexpr Index kRun = 16;
/// A column's codes are all the nearest by chance with a probability of e to minus this.
constexpr double kLeastExpectedOff = 14;

constexpr std::size_t kQuotients = 4;

struct Sums {
  double signal = 0;
  double product = 0;
  double error = 0;
  double nearest_product = 0;
  double nearest_error = 0;
  double stored = 0;

  void operator+=(const Sums& other) {
    signal += other.signal, product += other.product, error += other.error;
    nearest_product += other.nearest_product, nearest_error += other.nearest_error;
    stored += other.stored;
  }
};

struct Column {
  Index off = 0;
  Index telling = 0;  // values that a small push would give another code
  double error = 0;   // summed relative to each row's mean
};

struct SlabCensus {
  Sums sums{};
  std::array<Index, kQuotients> unequal{};
  std::vector<Column> columns{};
  std::vector<double> row_errors{};  // mean squares
  std::string outlier{};
};

float nearest_element(const numeric::Format& format, float quotient, float zero) {
  if (format.encoding != numeric::Encoding::integer) return numeric::round_to(format, quotient);
  const float most = numeric::max_value(format);
  return std::clamp(std::nearbyint(quotient), -most - 1, most) - zero;
}

/// As libraries take it: in FP32, by a reciprocal, or in the model's 16 bits.
std::array<float, kQuotients> quotients_of(float value, float step, float zero) {
  const auto narrow = [&](const numeric::Format& format) {
    return numeric::round_to(format, numeric::round_to(format, value / step) + zero);
  };
  return {value / step + zero, value * (1 / step) + zero, narrow(numeric::kBF16),
          narrow(numeric::kFP16)};
}

/// The distance between the format's values around `quotient`.
float gap_at(const numeric::Grid& grid, float quotient) {
  const float size = std::max(std::abs(quotient), grid.min_normal);
  return numeric::from_bits(numeric::to_bits(size) & numeric::kExponentMask) *
         (grid.min_positive / grid.min_normal);
}

std::string wrong_row(const Sums& row, Index number) {
  // Plain rounding loses a row too if it is tiny beside those that share its scales.
  if (!(row.nearest_error < row.signal / 10)) return "";
  const double cosine = row.stored > 0 ? row.product / std::sqrt(row.signal * row.stored) : 0;
  const double gain = row.product / row.nearest_product;
  if (cosine < kLeastRowCosine) return fmt::format("row {} is unrelated to the original's", number);
  if (cosine < 0.95 || std::abs(std::log2(gain)) < 0.5) return "";
  return fmt::format("row {} is {:.3g} times the original's", number, gain);
}

SlabCensus count_codes(const io::PackedReader& reader, io::RowRange slab,
                       const Buffer<float>& before, Index first_row) {
  const numeric::Grid grid = numeric::grid_of(reader.weight().format->element);
  const io::UnpackedRows stored = reader.unpack(slab);
  const Index cols = reader.cols();
  SlabCensus census = {.columns = std::vector<Column>(cols)};
  std::vector<double> errors(cols);
  for (Index row = 0; row < slab.count; ++row) {
    Sums sums;
    for (Index col = 0; col < cols; ++col) {
      const Index at = row * cols + col;
      const float value = std::isfinite(before[at]) ? before[at] : 0;
      const float step = stored.steps[at];
      const float zero = stored.zero_points.empty() ? 0 : stored.zero_points[at];
      const float element = stored.elements[at];
      const float quotient = step == 0 ? element : value / step;
      const float distance = std::abs(quotient - element);
      const float slack = (std::abs(quotient) + std::abs(zero)) * kTieSlack;
      const float gap = gap_at(grid, quotient + zero);
      float nearest = element;
      if (!(distance + slack < gap / 2) && step != 0) {
        const std::array quotients = quotients_of(value, step, zero);
        for (std::size_t i = kQuotients; i-- > 0;) {
          nearest = nearest_element(grid.format, quotients[i], zero);
          census.unequal[i] += static_cast<Index>(nearest != element);
        }
        census.columns[col].off +=
            static_cast<Index>(!(distance <= std::abs(quotient - nearest) + slack));
      }
      census.columns[col].telling +=
          static_cast<Index>(value != 0 && std::abs(quotient) < grid.max / 3);
      const double x = value;
      const double found = double{element} * step;
      const double best = double{nearest} * step;
      errors[col] = (found - x) * (found - x);
      sums += {x * x, x * found, errors[col], x * best, (best - x) * (best - x), found * found};
    }
    const double mean = sums.error / static_cast<double>(cols);
    for (Index col = 0; col < cols && mean > 0; ++col)
      census.columns[col].error += errors[col] / mean;
    census.row_errors.push_back(mean);
    if (census.outlier.empty()) census.outlier = wrong_row(sums, first_row + row);
    census.sums += sums;
  }
  return census;
}

/// Fed-back error has a size for each row and each column, and rounding adds its own.
std::string far_value(const io::PackedReader& reader, io::RowRange slab,
                      const Buffer<float>& before, Index first_row, const SlabCensus& own,
                      const std::vector<double>& column_sizes) {
  const numeric::Grid grid = numeric::grid_of(reader.weight().format->element);
  const io::UnpackedRows stored = reader.unpack(slab);
  const Index cols = reader.cols();
  for (Index row = 0; row < slab.count; ++row) {
    double run = 0;
    for (Index col = 0; col < cols; ++col) {
      const Index at = row * cols + col;
      const double step = stored.steps[at];
      const double found = stored.elements[at] * step;
      if (step == 0 || !std::isfinite(before[at])) continue;
      const double gap = gap_at(grid, static_cast<float>(before[at] / step)) * step;
      const double variance = own.row_errors[row] * column_sizes[col] + gap * gap / 12;
      // GPTQ zeroes the column of an input that was never active.
      const double square = found == 0 ? 0 : (found - before[at]) * (found - before[at]) / variance;
      run = col % kRun == 0 ? square : run + square;
      if (square > kMostDeviations * kMostDeviations ||
          run > kRun * kMostRunDeviations * kMostRunDeviations) {
        return fmt::format("row {}, column {} holds {:.3g} for {:.3g}", first_row + row, col, found,
                           before[at]);
      }
    }
  }
  return "";
}

void read_columns(const std::vector<Column>& columns, Index rows, RoundingCensus& census) {
  Index off = 0;
  for (const Column& column : columns) off += column.off;
  census.off_share = static_cast<double>(off) / static_cast<double>(rows * std::ssize(columns));
  const auto touched =
      std::ranges::count_if(columns, [](const Column& column) { return column.off > 0; });
  census.is_widespread = census.off_share >= 0.01 && 2 * touched >= std::ssize(columns);
  const auto would_tell = [&](Index values) {
    return static_cast<double>(values) * census.off_share >= kLeastExpectedOff;
  };
  census.could_show_first_column = would_tell(rows / 4);
  census.has_first_column = std::ranges::any_of(columns, [&](const Column& column) {
    return column.off == 0 && (would_tell(column.telling) || !census.could_show_first_column);
  });
}

}  // namespace

RoundingCensus measure_rounding(const io::PackedReader& reader, io::RowRange rows,
                                const TensorView& original, const detail::Job& job) {
  const std::vector<io::RowRange> slabs = reader.slabs(rows);
  std::vector<SlabCensus> parts(slabs.size());
  const auto for_each_slab = [&](const auto& work) {
    job.run(std::ssize(slabs), slabs[0].count * reader.cols(), [&](detail::Items& items) {
      for (Index i = items.take(); i >= 0; i = items.take()) {
        const Index first_row = slabs[i].first - rows.first;
        work(slabs[i], read_rows(original, {first_row, slabs[i].count}), first_row, parts[i]);
      }
    });
  };
  for_each_slab([&](io::RowRange slab, const Buffer<float>& before, Index first_row,
                    SlabCensus& part) { part = count_codes(reader, slab, before, first_row); });
  // In the order of the rows, so that the threads change no bit.
  SlabCensus total = {.columns = std::vector<Column>(reader.cols())};
  for (const SlabCensus& part : parts) {
    total.sums += part.sums;
    for (std::size_t i = 0; i < kQuotients; ++i) total.unequal[i] += part.unequal[i];
    for (Index col = 0; col < reader.cols(); ++col) {
      total.columns[col].off += part.columns[col].off;
      total.columns[col].telling += part.columns[col].telling;
      total.columns[col].error += part.columns[col].error;
    }
  }
  const Sums& sums = total.sums;
  RoundingCensus census = {.is_exact = std::ranges::count(total.unequal, 0) > 0,
                           .loss_db = 10 * std::log10(sums.error / sums.nearest_error),
                           .gain_shift = (sums.product - sums.nearest_product) / sums.signal};
  read_columns(total.columns, rows.count, census);
  if (census.off_share == 0) return census;

  std::vector<double> sizes;
  for (const Column& column : total.columns)
    sizes.push_back(column.error / static_cast<double>(rows.count));
  for_each_slab(
      [&](io::RowRange slab, const Buffer<float>& before, Index first_row, SlabCensus& part) {
        if (part.outlier.empty())
          part.outlier = far_value(reader, slab, before, first_row, part, sizes);
      });
  const auto first =
      std::ranges::find_if(parts, [](const SlabCensus& part) { return !part.outlier.empty(); });
  if (first != parts.end()) census.outlier = first->outlier;
  return census;
}

}  // namespace fp4lab::auditing
