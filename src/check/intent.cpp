#include "check/intent.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace fp4lab::checking {
namespace {

bool has_own_rounding(const Scheme& scheme) {
  Theory theory = {scheme};
  return adopt(theory, draft_of(scheme).unset(&SchemeSpec::rounding));
}

/// Scales of one byte that are not powers of two have too little range by themselves.
bool lacks_tensor_scale(const detail::SchemeSpec& spec) {
  return spec.scale && numeric::total_bits(*spec.scale) <= 8 && spec.scale->mantissa_bits > 0 &&
         spec.global == detail::GlobalScale::none;
}

}  // namespace

std::vector<Diagnosis> doubtful_choices(const Account& account) {
  const std::vector<Scheme> schemes =
      account.matches.empty() ? std::vector{account.trial.theory.scheme} : account.matches;
  const detail::SchemeSpec& spec = schemes[0].spec();
  std::vector<Diagnosis> doubts;
  const auto add = [&](const char* id, const char* clause) {
    doubts.push_back({id, clause, fmt::format("If that is meant, give the scheme '{}'.", spec.name),
                      "Without a scheme, that cannot be told from a fault."});
  };
  if (std::ranges::all_of(schemes, has_own_rounding)) {
    const bool cuts = spec.rounding == numeric::Rounding::toward_zero;
    add(cuts ? "config" : "tie-rule",
        cuts ? "the values are cut toward zero" : "ties are rounded as in no library");
  }
  if (lacks_tensor_scale(spec)) add("tensor-scale", "no tensor scale was used");
  if (!account.trial.reader && account.trial.plan.block.size() == 1)
    add("config", "each value is a block of its own, which fits any values");
  return doubts;
}

}  // namespace fp4lab::checking
