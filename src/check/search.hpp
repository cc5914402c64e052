// Finding the fewest hypotheses that explain a sample of the dump.
#pragma once

#include <compare>

#include "check/hypothesis.hpp"
#include "check/survey.hpp"

namespace fp4lab::checking {

/// In the order of their slots.
using Choice = std::vector<const Hypothesis*>;

/// What one hypothesis of a choice does to the sample. Codes and scales count apart.
struct Effect {
  Index mended = 0;
  Index spoiled = 0;
  Index mended_at_random = 0;  // in the part of the sample that stands for the whole dump
  Index left_at_random = 0;    // likewise, what is wrong in spite of it
  bool mends_level = false;
  bool makes_sizes_fit = false;
  std::vector<Piece> pieces{};
};

class Search {
 public:
  /// `subject` must outlive the search.
  Search(Subject& subject, Theory given);

  /// Adds places where a theory is wrong to the sample.
  void add_suspects(const Trial& trial, const Survey& survey);

  /// Adds, replaces and drops hypotheses for as long as that explains more, or as much with fewer.
  [[nodiscard]] Choice improve(Choice choice) const;

  [[nodiscard]] std::optional<Trial> trial_of(const Choice& choice) const;
  /// `choice` must fit the dump.
  [[nodiscard]] Effect effect_of(const Hypothesis* hypothesis, const Choice& choice) const;
  /// Whether the sample has the bits that the trial predicts.
  [[nodiscard]] bool is_exact(const Trial& trial) const;

  [[nodiscard]] Index sample_size() const { return std::ssize(sample_); }
  [[nodiscard]] Index random_size() const { return random_size_; }

 private:
  struct Score {
    Index faults = 0;
    Index hypotheses = 0;
    Index inexact = 0;
    auto operator<=>(const Score&) const = default;
  };
  struct Scored {
    Choice choice;
    Score score;
  };

  void consider(Choice choice, Scored& best) const;
  [[nodiscard]] bool is_mostly_wrong(const Choice& choice) const;
  [[nodiscard]] Scored step(const Scored& from) const;

  Subject& subject_;
  Theory given_;
  Hypotheses hypotheses_;
  std::vector<Position> sample_;  // the suspects, and then the random part
  Index random_size_ = 0;
};

Choice without(Choice choice, const Hypothesis* hypothesis);

}  // namespace fp4lab::checking
