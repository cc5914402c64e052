// Known faults whose errors are no larger than sound sums may make.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "check/gemm/diagnose.hpp"
#include "text/numbers.hpp"

namespace fp4lab::checking {
namespace {

/// A variant goes on to the next size only if it helps at this one. Under a 16-bit output few
/// outputs show a small fault, so the last is large.
constexpr std::array<Index, 3> kStages = {16, kSampleOutputs, 16384};
/// A kernel that sums in blocks makes this share of the noise of one that sums in order.
constexpr double kQuiet = 1.0 / 8;

class Stage {
 public:
  Stage(const Claim& claim, const BoundSurvey& survey, Index outputs)
      : sample_(
            make_sample(claim, select_outputs(claim.problem.result(), outputs, survey.suspects))),
        sums_(sums_of(sample_)),
        ratios_(error_ratios(sample_, sums_)),
        noise_(survey.resemblance.noise / typical_error(sample_)),
        shared_(survey.resemblance.shared_error(
                    std::min(survey.resemblance.rows_of_a, survey.resemblance.rows_of_b)) /
                typical_error(sample_)) {}

  [[nodiscard]] Index size() const { return sample_.size(); }
  [[nodiscard]] bool has_errors() const { return exceeds(noise_ * kQuiet); }
  /// Beyond what a tensor core makes, which cuts once in 16 values or more.
  [[nodiscard]] bool has_large_errors() const { return exceeds(noise_ + 1.0 / 8); }

  /// Nothing unless it is convincing.
  [[nodiscard]] std::optional<Mending> mending(const Variant& variant, Index least,
                                               double factor) const {
    Sample changed = sample_;
    variant.change(changed);
    const std::vector<double> after = error_ratios(changed, sums_of(changed));
    for (const double noise : {noise_, noise_ * kQuiet}) {
      MendingTally tally(noise + shared_);
      for (Index i = 0; i < size(); ++i) tally.add(ratios_[i], after[i], sums_[i].total);
      if (tally.total().is_convincing(least, factor)) return tally.total();
    }
    return {};
  }

 private:
  [[nodiscard]] bool exceeds(double limit) const {
    return std::ranges::any_of(ratios_, [&](double ratio) { return ratio > limit + shared_; });
  }

  Sample sample_;
  std::vector<Sum> sums_;
  std::vector<double> ratios_;
  double noise_;
  double shared_;
};

std::optional<Diagnosis> find_subtle_fault(const Claim& claim, const Sample& sample,
                                           const BoundSurvey& survey) {
  Variants variants;
  for (const auto source : known_faults().subtle) {
    std::ranges::move(source(claim, sample), std::back_inserter(variants));
  }
  for (const Index outputs : std::span(kStages).first(kStages.size() - 1)) {
    const Stage stage(claim, survey, outputs);
    if (!stage.has_errors()) return {};
    std::erase_if(variants, [&](const Variant& variant) { return !stage.mending(variant, 1, 2); });
    if (variants.empty()) return {};
  }

  const Stage stage(claim, survey, kStages.back());
  // Suspects that were picked from many more outputs are mended by chance too easily.
  const bool is_whole = stage.size() == claim.problem.result().size();
  const Index least =
      (stage.has_large_errors() ? 3 : 6) + (is_whole ? 0 : std::ssize(survey.suspects));
  std::optional<Diagnosis> best;
  double least_left = HUGE_VAL;
  for (const Variant& variant : variants) {
    const auto mending = stage.mending(variant, least, 3 * survey.resemblance.drift);
    if (!mending || !(mending->squares_after < least_left)) continue;
    least_left = mending->squares_after;
    best = variant.diagnosis;
    best->add_evidence(
        fmt::format("Of {} sampled, {} err by more than rounding does, and that mends {}.",
                    text::counted(stage.size(), "output"), text::with_commas(mending->wrong),
                    text::with_commas(mending->mended)));
    if (least_left == 0) break;
  }
  return best;
}

}  // namespace

std::optional<Diagnosis> find_systematic_error(const Claim& claim, const Sample& sample,
                                               const BoundSurvey& survey) {
  const std::optional<Diagnosis> known = find_subtle_fault(claim, sample, survey);
  return known ? known : survey.line_errors;
}

}  // namespace fp4lab::checking
