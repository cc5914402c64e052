#include "check/search.hpp"

#include <algorithm>
#include <limits>

namespace fp4lab::checking {
namespace {

constexpr Index kRandomRuns = 96;
constexpr Index kSuspects = 48;
constexpr Index kMostHypotheses = 5;
constexpr Index kUnfit = std::numeric_limits<Index>::max();

Choice with(Choice choice, const Hypothesis& hypothesis) {
  std::erase_if(choice, [&](const Hypothesis* old) { return old->slot == hypothesis.slot; });
  choice.insert(std::ranges::upper_bound(choice, hypothesis.slot, {}, &Hypothesis::slot),
                &hypothesis);
  return choice;
}

bool can_hide(const Hypothesis& one, const Hypothesis& other) {
  if (one.slot == other.slot) return false;
  if (one.slot == Slot::layout) return other.reach != Reach::some;
  return one.slot == Slot::format || one.slot == Slot::axis || one.slot == Slot::nibbles;
}

Index is_wrong(Outcome outcome) {
  return outcome == Outcome::wrong ? 1 : 0;
}

}  // namespace

Choice without(Choice choice, const Hypothesis* hypothesis) {
  std::erase(choice, hypothesis);
  return choice;
}

Search::Search(Subject& subject, Theory given) : subject_(subject), given_(std::move(given)) {
  for (const auto add : {add_placement_hypotheses, add_convention_hypotheses, add_scheme_hypotheses,
                         add_arithmetic_hypotheses, add_level_hypotheses, add_input_hypotheses}) {
    add(subject, hypotheses_);
  }
  const TensorView& input = subject.input();
  random_size_ = std::min(kRandomRuns, ceil_div(input.size(), kRun));
  for (Index i = 0; i < random_size_; ++i) {
    const Index item = spread_index(i, random_size_, input.size());
    sample_.push_back({item / input.cols(), item % input.cols()});
  }
}

void Search::add_suspects(const Trial& trial, const Survey& survey) {
  for (const Index run : spread_wrong_runs(survey, kSuspects)) {
    const auto in_run = [&](Position position) { return run_at(trial, position) == run; };
    if (std::ranges::none_of(sample_, in_run))
      sample_.insert(sample_.begin(), position_of(trial, run));
  }
}

std::optional<Trial> Search::trial_of(const Choice& choice) const {
  Theory theory = given_;
  for (const Hypothesis* hypothesis : choice) {
    if (!hypothesis->apply(theory)) return std::nullopt;
  }
  return make_trial(subject_, theory);
}

void Search::consider(Choice choice, Scored& best) const {
  Score score = {.hypotheses = std::ssize(choice)};
  if (score.hypotheses > kMostHypotheses || score >= best.score) return;
  const std::optional<Trial> trial = trial_of(choice);
  if (!trial) return;
  score.faults = is_wrong(trial->level.outcome);
  // Padding lets many shapes of block fit a buffer by chance.
  const bool reshaped = !choice.empty() && choice[0]->slot <= Slot::axis;
  if (reshaped && trial->reader && trial->reader->scale_padding().differing > 0) return;
  // A tensor scale that is excused from judgement is no better than one that is close.
  const bool excused = trial->theory.level_claim == LevelClaim::unrelated;
  score.inexact = excused || trial->level.outcome == Outcome::close ? 1 : 0;
  RunReader reader(*trial, Judge::Manner::hasty);
  for (const Position position : sample_) {
    const RunOutcome outcome = reader.judge(run_at(*trial, position));
    score.faults += outcome.faults();
    score.inexact += outcome.worst() == Outcome::close ? 1 : 0;
    if (score >= best.score) return;
  }
  best = {std::move(choice), score};
}

bool Search::is_mostly_wrong(const Choice& choice) const {
  const std::optional<Trial> trial = trial_of(choice);
  if (!trial) return true;
  RunReader reader(*trial, Judge::Manner::hasty);
  const auto fails = [&](Position position) {
    return reader.judge(run_at(*trial, position)).worst() == Outcome::wrong;
  };
  return 2 * std::count_if(sample_.end() - random_size_, sample_.end(), fails) > random_size_;
}

Search::Scored Search::step(const Scored& from) const {
  Scored best = from;
  for (const Hypothesis* chosen : from.choice) consider(without(from.choice, chosen), best);
  for (const Hypothesis& one : hypotheses_) {
    if (one.reach != Reach::all_and_costly) consider(with(from.choice, one), best);
    if (one.slot != Slot::dialect) continue;
    // A library's habits may have been taken for faults, one at a time.
    Choice fewer = from.choice;
    const auto is_habit = [](const Hypothesis* old) {
      return old->slot == Slot::rule || old->slot == Slot::rounding || old->slot == Slot::level;
    };
    if (std::erase_if(fewer, is_habit) > 0) consider(with(fewer, one), best);
  }
  // In a dump that is all wrong, some hypothesis always mends a few runs by luck.
  if (best.score.faults == 0 || !is_mostly_wrong(best.choice)) return best;
  const auto is_progress = [&] { return best.score.faults < from.score.faults / 4 * 3; };
  for (const Hypothesis& one : hypotheses_) {
    if (is_progress()) return best;
    if (one.reach == Reach::all_and_costly) consider(with(from.choice, one), best);
  }
  if (is_progress()) return best;

  // Two faults can each hide what undoing the other would show.
  for (auto first = hypotheses_.begin(); first != hypotheses_.end(); ++first) {
    for (auto second = first + 1; second != hypotheses_.end(); ++second) {
      if (can_hide(*first, *second) || can_hide(*second, *first)) {
        consider(with(with(from.choice, *first), *second), best);
      }
    }
  }
  return is_progress() ? best : from;
}

Choice Search::improve(Choice choice) const {
  Scored current = {choice, {kUnfit}};
  consider(std::move(choice), current);
  while (current.score.faults > 0 || current.score.hypotheses > 0) {
    Scored next = step(current);
    if (next.score == current.score) break;
    current = std::move(next);
  }
  return current.choice;
}

Effect Search::effect_of(const Hypothesis* hypothesis, const Choice& choice) const {
  const Trial trial = *trial_of(choice);
  const std::optional<Trial> other = trial_of(without(choice, hypothesis));
  RunReader reader(trial, Judge::Manner::hasty);
  std::optional<RunReader> other_reader;
  if (other) other_reader.emplace(*other, Judge::Manner::thorough);

  Effect effect = {.makes_sizes_fit = !other};
  effect.mends_level = other && is_wrong(other->level.outcome) > is_wrong(trial.level.outcome);
  for (Index i = 0; i < sample_size(); ++i) {
    const RunOutcome now = reader.judge(run_at(trial, sample_[i]));
    const RunOutcome before = other ? other_reader->judge(run_at(*other, sample_[i]))
                                    : RunOutcome{Outcome::wrong, Outcome::wrong};
    const Index by_scales = is_wrong(before.scales) - is_wrong(now.scales);
    const Index by_codes = is_wrong(before.codes) - is_wrong(now.codes);
    const bool mended = other ? by_scales > 0 || by_codes > 0 : now.faults() == 0;
    effect.mended += mended ? 1 : 0;
    effect.spoiled += by_scales < 0 || by_codes < 0 ? 1 : 0;
    if (i >= sample_size() - random_size_) {
      effect.mended_at_random += mended ? 1 : 0;
      effect.left_at_random += is_wrong(now.worst());
    }
    if (!mended || !other) continue;
    for (const Piece& piece : other_reader->pieces(run_at(*other, sample_[i]))) {
      if (piece.fails()) effect.pieces.push_back(piece);
    }
  }
  return effect;
}

bool Search::is_exact(const Trial& trial) const {
  RunReader reader(trial, Judge::Manner::hasty);
  // The judge does not draw random bits, so it finds no stochastic code exact.
  const Outcome allowed = numeric::is_stochastic(trial.with().rounding) ||
                                  (!trial.reader && trial.plan.transform.size > 0)
                              ? Outcome::close
                              : Outcome::exact;
  return trial.level.outcome == Outcome::exact && std::ranges::all_of(sample_, [&](Position at) {
           return reader.judge(run_at(trial, at)).worst() <= allowed;
         });
}

}  // namespace fp4lab::checking
