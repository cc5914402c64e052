#include "check/gemm/lines.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "text/numbers.hpp"

namespace fp4lab::checking {
namespace {

constexpr Index kLeastEvidence = 12;

struct LineFault {
  float Deviation::*direction;
  /// By how much a fit must shrink the errors. Cuts shrink a sum, and so are half a gain anyway.
  double factor;
  const char* noun;
  const char* mend;
};

constexpr std::array kLineFaults = {
    LineFault{&Deviation::unit, 3, "an offset",
              "Check that the bias is added once, along N and after alpha, and that the sums start "
              "from zero."},
    LineFault{&Deviation::product, 8, "a relative error",
              "Check alpha and the scales of whole rows, and keep them in FP32."}};

/// The part of an error that the epilogue's roundings cannot make.
double beyond_rounding(const Deviation& output, double correction) {
  const double error = output.error - correction;
  return std::copysign(std::max(std::abs(error) - output.rounding, 0.0), error);
}

/// The multiple of `direction` that leaves the least squares, by Newton's method.
double fit_line(std::span<const Deviation> line, float Deviation::*direction) {
  constexpr int kMostSteps = 8;
  double amount = 0;
  for (int step = 0; step < kMostSteps; ++step) {
    double along = 0;
    double length = 0;
    for (const Deviation& output : line) {
      const double way = output.*direction;
      const double left = beyond_rounding(output, amount * way);
      along += left * way;
      length += left != 0 ? way * way : 0;
    }
    if (length == 0) break;
    amount += along / length;
    if (std::abs(along / length) < 0x1p-10 * std::abs(amount)) break;
  }
  return amount;
}

struct LineFit {
  double amount = 0;
  Mending mending{};
};

LineFit mend_line(std::span<const Deviation> line, float Deviation::*direction, double noise) {
  const double amount = fit_line(line, direction);
  MendingTally tally(noise);
  double largest = 0;
  for (const Deviation& output : line) {
    const double before = std::abs(beyond_rounding(output, 0));
    largest = std::max(largest, before);
    tally.add(before, std::abs(beyond_rounding(output, amount * output.*direction)), output.sum);
  }
  // A fit mends any one output, so the worst is no evidence.
  Mending mending = tally.total();
  mending.squares_before -= largest * largest;
  mending.distinct = std::max<Index>(mending.distinct - 1, 0);
  return {amount, mending};
}

/// The line that shows the fault best, if one line or all of them together are convincing.
std::optional<Index> clearest_line(std::span<const LineFit> fits, double factor) {
  const auto convinces = [&](const Mending& mending) {
    const auto count = static_cast<double>(std::max<Index>(mending.distinct, 1));
    return mending.is_convincing(kLeastEvidence, factor * (1 + kLeastEvidence / count));
  };
  Mending all;
  std::set<double> amounts;
  for (const LineFit& fit : fits) {
    if (convinces(fit.mending)) return &fit - fits.data();
    all.squares_before += fit.mending.squares_before;
    all.squares_after += fit.mending.squares_after;
    all.wrong += fit.mending.wrong;
    all.mended += fit.mending.mended;
    // Lines that are copies are no further evidence.
    if (amounts.insert(std::abs(fit.amount)).second) all.distinct += fit.mending.distinct;
  }
  if (!convinces(all)) return {};
  const auto evidence = [](const LineFit& fit) { return fit.mending.distinct; };
  return std::ranges::max_element(fits, {}, evidence) - fits.begin();
}

}  // namespace

std::optional<Diagnosis> find_line_errors(std::span<const Deviation> strip, Index top, Index cols,
                                          const Resemblance& resemblance) {
  const auto is_wrong = [&](const Deviation& output) {
    return std::abs(beyond_rounding(output, 0)) > resemblance.noise;
  };
  if (std::ranges::count_if(strip, is_wrong) <= kLeastEvidence) return {};
  const Index rows = std::ssize(strip) / cols;
  for (const LineFault& fault : kLineFaults) {
    for (const bool is_column : {true, false}) {
      // Rows that are alike share a part of their running sums, and so of their errors.
      const double alike = is_column ? resemblance.rows_of_a : resemblance.rows_of_b;
      const double across = is_column ? resemblance.rows_of_b : resemblance.rows_of_a;
      const bool is_lone = (is_column ? cols : rows) == 1;
      const double noise =
          resemblance.noise + resemblance.shared_error(std::max(alike, is_lone ? 0 : across));
      std::vector<Deviation> line(is_column ? rows : cols);
      std::vector<LineFit> fits;
      for (Index at = 0; at < (is_column ? cols : rows); ++at) {
        for (Index i = 0; i < std::ssize(line); ++i)
          line[i] = strip[is_column ? i * cols + at : at * cols + i];
        fits.push_back(mend_line(line, fault.direction, noise));
      }
      const double chance =
          (1 + 4 * std::sqrt(alike / (1 - alike))) * resemblance.drift * resemblance.drift;
      const std::optional<Index> at = clearest_line(fits, fault.factor * chance);
      if (!at) continue;
      const char* noun = is_column ? "column" : "row";
      return Diagnosis{"systematic-error", fmt::format("whole {}s have {}", noun, fault.noun),
                       fault.mend,
                       fmt::format("In {} {} it is {:.3g}, and that mends {} there.", noun,
                                   *at + (is_column ? 0 : top), fits[*at].amount,
                                   text::counted(fits[*at].mending.mended, "output"))};
    }
  }
  return {};
}

}  // namespace fp4lab::checking
