#include "check/inquiry.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/patterns.hpp"
#include "check/symptom.hpp"

namespace fp4lab::checking {
namespace {

/// Each round adds what the last left wrong to the sample, and costs a pass over the dump.
constexpr int kMostRounds = 3;

class Inquiry {
 public:
  Inquiry(Subject& subject, const Theory& given, std::optional<Account> first)
      : identifies_(!subject.settings().scheme),
        search_(subject, given),
        first_(std::move(first)) {}

  std::optional<Account> run() {
    if (first_) search_.add_suspects(first_->trial, first_->survey);
    for (int round = 0; round < kMostRounds; ++round) {
      const Choice better = credible_part(search_.improve(choice_), 0, true);
      if (round > 0 && better == choice_) break;
      if (!adopt(better)) return std::nullopt;
      // Where most runs are wrong, the sample has shown that already.
      const Index wrong = account_->survey.wrong;
      if (wrong == 0 || 2 * wrong > account_->trial.runs()) break;
      search_.add_suspects(account_->trial, account_->survey);
    }
    while (const std::optional<Choice> fewer = explain_residual()) {
      if (!adopt(*fewer)) return std::nullopt;
    }
    describe_undone();
    if (account_->symptoms.empty()) find_matches();
    return std::move(account_);
  }

 private:
  bool adopt(const Choice& choice) {
    choice_ = choice;
    if (choice.empty() && first_) {
      account_ = first_;
      judge_differences(account_->trial, account_->survey);
      return true;
    }
    std::optional<Trial> trial = search_.trial_of(choice);
    if (!trial) return false;
    Survey survey = survey_dump(*trial);
    account_ = {std::move(*trial), std::move(survey)};
    return true;
  }

  /// Whether a hypothesis is more than luck, when `unexplained` runs are wrong in spite of it.
  /// Before a survey that number is unknown, and only what is plainly luck goes.
  [[nodiscard]] bool is_credible(const Hypothesis* hypothesis, const Choice& choice,
                                 Index unexplained, bool before_survey) const {
    const Effect effect = search_.effect_of(hypothesis, choice);
    const Index random = search_.random_size();
    if (8 * effect.spoiled > effect.mended) return false;
    if (effect.makes_sizes_fit) {
      const bool names_format = identifies_ && hypothesis->names_scheme;
      return names_format || 4 * effect.mended_at_random >= random;
    }
    if (effect.mends_level && 2 * effect.left_at_random < random) return true;
    if (before_survey) return effect.mended > 0;
    if (hypothesis->reach != Reach::some && 4 * effect.mended_at_random >= random) return true;
    const Index mended =
        std::max(effect.mended, effect.mended_at_random * account_->trial.runs() / random);
    return effect.mended >= 8 && mended >= 4 * unexplained;
  }

  [[nodiscard]] Choice credible_part(Choice choice, Index unexplained, bool before_survey) const {
    while (search_.trial_of(choice)) {
      const auto doubtful = std::ranges::find_if(choice, [&](const Hypothesis* hypothesis) {
        return !is_credible(hypothesis, choice, unexplained, before_survey);
      });
      if (doubtful == choice.end()) break;
      choice.erase(doubtful);
    }
    return choice;
  }

  /// Gives a smaller choice if what is left casts doubt on a hypothesis.
  std::optional<Choice> explain_residual() {
    Account& account = *account_;
    if (account.survey.wrong == 0 && account.trial.level.outcome != Outcome::wrong) return {};
    Residual residual = residual_of(account.trial, account.survey);
    account.symptoms = find_symptoms(residual);
    Choice kept = credible_part(choice_, residual.runs_for(std::ssize(residual.pieces)), false);
    if (kept != choice_) return kept;
    if (residual.pieces.empty() && !residual.level_is_wrong) return {};
    account.symptoms.push_back(unexplained(residual));
    account.blocks = differing_blocks(residual);
    return {};
  }

  void describe_undone() {
    for (const Hypothesis* hypothesis : choice_) {
      if (identifies_ && hypothesis->names_scheme) continue;
      Effect effect = search_.effect_of(hypothesis, choice_);
      const std::optional<Trial> other = search_.trial_of(without(choice_, hypothesis));
      const Evidence evidence = {account_->trial, other ? &*other : nullptr,
                                 std::move(effect.pieces)};
      for (Diagnosis diagnosis : hypothesis->diagnose(evidence)) {
        if (const Index mended = std::exchange(effect.mended, 0); mended > 0) {
          diagnosis.add_evidence(
              fmt::format("Of {} sampled runs of 16 values, that mends {} and spoils {}.",
                          search_.sample_size(), mended,
                          effect.spoiled == 0 ? "none" : std::to_string(effect.spoiled)));
        }
        account_->undone.push_back(std::move(diagnosis));
      }
      ++account_->faults_undone;
      account_->only_conventions &= hypothesis->is_convention;
      account_->only_scheme &= hypothesis->names_scheme;
    }
  }

  void find_matches() {
    const Trial& own = account_->trial;
    if (account_->survey.is_exact() && own.level.outcome == Outcome::exact) {
      account_->matches.push_back(own.theory.scheme);
    }
    // Only the vector quantizer is quick enough to try every library.
    if (!own.theory.is_plain()) return;
    for (const numeric::Dialect& dialect : numeric::kDialects) {
      Theory theory = own.theory;
      if (!change_dialect(theory, dialect)) continue;
      std::optional<Trial> trial = make_trial(*own.subject, theory);
      if (trial && trial->is_plain() && search_.is_exact(*trial) &&
          compare_bits(*trial).is_exact()) {
        account_->matches.push_back(theory.scheme);
      }
    }
  }

  bool identifies_;
  Search search_;
  std::optional<Account> first_;
  Choice choice_;
  std::optional<Account> account_;
};

}  // namespace

std::optional<Account> inquire(Subject& subject, const Theory& given,
                               std::optional<Account> first) {
  return Inquiry(subject, given, std::move(first)).run();
}

}  // namespace fp4lab::checking
