#include "oracle/hadamard.hpp"

#include <algorithm>
#include <limits>
#include <span>

#include "oracle/random_bits.hpp"

namespace fp4lab::oracle {
namespace {

void apply_signs(const Scheme& scheme, std::span<Fp32> run) {
  for (int i = 0; i < scheme.rht; ++i) {
    if (is_negated(scheme, i)) run[i] = -run[i];
  }
}

void mix(std::span<Fp32> run, Fp32 normalizer) {
  for (std::size_t stride = 1; stride < run.size(); stride *= 2) {
    for (std::size_t i = 0; i < run.size(); ++i) {
      if ((i & stride) != 0) continue;
      const Fp32 u = run[i];
      const Fp32 w = run[i + stride];
      run[i] = u + w;
      run[i + stride] = u - w;
    }
  }
  for (Fp32& x : run) x = x * normalizer;
}

}  // namespace

void apply_hadamard(const Scheme& scheme, const Format& input_type, Grid<Fp32>& values) {
  const Fp32 normalizer = inverse_square_root(scheme.rht);
  for (std::size_t start = 0; start < values.items.size(); start += scheme.rht) {
    const std::span<Fp32> run(&values.items[start], scheme.rht);
    apply_signs(scheme, run);
    mix(run, normalizer);
    if (input_type == kBf16) {
      for (Fp32& x : run) x = Fp32::from(convert(kBf16, x.value()));
    }
    if (!std::ranges::all_of(run, is_finite)) {
      std::ranges::fill(run, Fp32(std::numeric_limits<float>::quiet_NaN()));
    }
  }
}

void undo_hadamard(const Scheme& scheme, Grid<Fp32>& values) {
  const Fp32 normalizer = inverse_square_root(scheme.rht);
  for (std::size_t start = 0; start < values.items.size(); start += scheme.rht) {
    const std::span<Fp32> run(&values.items[start], scheme.rht);
    mix(run, normalizer);
    apply_signs(scheme, run);
  }
}

}  // namespace fp4lab::oracle
