#include "check/gemm/mending.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fp4lab::checking {
namespace {

/// The mean size of the cosine between neighbouring rows, less what chance gives.
double likeness(const Side& side) {
  const std::vector<double> values = side.values();
  const auto dot = [&](Index i, Index j) {
    const double* left = values.data() + i * side.depth;
    return std::inner_product(left, left + side.depth, values.data() + j * side.depth, 0.0);
  };
  double total = 0;
  double pairs = 0;
  for (Index row = 0, last = -1; row < std::ssize(side.rows); ++row) {
    if (!std::isnormal(dot(row, row))) continue;
    if (last >= 0) {
      total += std::abs(dot(row, last)) / std::sqrt(dot(row, row)) / std::sqrt(dot(last, last));
      ++pairs;
    }
    last = row;
  }
  return pairs == 0 ? 1 : std::clamp(total / pairs - 0.8 / std::sqrt(side.depth), 0.0, 1.0);
}

}  // namespace

Resemblance resemblance_of(const Sample& sample) {
  // Terms of random sign seldom take a sum further than this many times their length.
  constexpr double kRandomWalk = 4;
  double drift = 1;
  for (const Sum& sum : sums_of(sample)) {
    if (std::isfinite(sum.reach)) drift = std::max(drift, sum.reach / kRandomWalk);
  }
  return {drift, likeness(sample.a), likeness(sample.b),
          (8 + drift * std::sqrt(sample.a.depth)) * 0x1p-24 + sample.model_error,
          kLargestRatio * typical_error(sample)};
}

double Resemblance::shared_error(double alike) const {
  return cuts * (std::pow(alike, 4) + std::max(drift - 1.25, 0.0));
}

bool Mending::is_convincing(Index least, double factor) const {
  return distinct >= least && 4 * mended >= 3 * wrong &&
         factor * factor * squares_after < squares_before;
}

void MendingTally::add(double before, double after, double sum) {
  constexpr Index kEnough = 64;
  if (!std::isfinite(before)) return;
  total_.squares_before += before * before;
  total_.squares_after += after * after;
  if (before <= noise_) return;
  ++total_.wrong;
  if (!(2 * after <= before)) return;
  ++total_.mended;
  // Rows that are copies, up to a sign and a power of two, err alike.
  int exponent = 0;
  if (total_.distinct < kEnough && fractions_.insert(std::frexp(std::abs(sum), &exponent)).second)
    ++total_.distinct;
}

}  // namespace fp4lab::checking
