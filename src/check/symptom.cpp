#include "check/symptom.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "text/numbers.hpp"

namespace fp4lab::checking {
namespace {

Symptoms all_symptoms() {
  Symptoms all;
  for (const auto list :
       {region_symptoms, pitch_symptoms, extreme_symptoms, rounding_symptoms, scale_symptoms}) {
    std::ranges::copy(list(), std::back_inserter(all));
  }
  std::ranges::stable_sort(all, {}, &Symptom::spread);
  return all;
}

}  // namespace

Index Residual::runs_for(Index count) const {
  return std::llround(static_cast<double>(count) * runs_per_piece);
}

std::string Residual::amount(Index count) const {
  return fmt::format("{}{} of 16 values", runs_per_piece > 1 ? "about " : "",
                     text::counted(std::max<Index>(runs_for(count), 1), "run"));
}

Residual residual_of(Trial& trial, const Survey& survey) {
  constexpr Index kMostRuns = 4096;
  Residual residual = {trial, survey};
  residual.level_is_wrong = trial.level.outcome == Outcome::wrong;
  RunReader reader(trial, Judge::Manner::thorough);
  for (const Index run : spread_wrong_runs(survey, kMostRuns)) {
    for (const Piece& piece : reader.pieces(run)) {
      if (piece.fails()) residual.pieces.push_back(piece);
    }
  }
  if (!residual.pieces.empty()) {
    residual.runs_per_piece =
        static_cast<double>(survey.wrong) / static_cast<double>(residual.pieces.size());
  }
  return residual;
}

Index claim(Residual& residual, const PieceTest& shows, Index least) {
  std::vector<Piece> rest;
  std::ranges::remove_copy_if(residual.pieces, std::back_inserter(rest), shows);
  const Index count = std::ssize(residual.pieces) - std::ssize(rest);
  if (count < least) return 0;
  residual.pieces = std::move(rest);
  return count;
}

Index claim_most(Residual& residual, const PieceTest& shows, Index least) {
  return claim(residual, shows, std::max(least, ceil_div(std::ssize(residual.pieces) * 9, 10)));
}

Index claim_most_if_likely(Residual& residual, const PieceTest& shows, Index least) {
  const std::span first(residual.pieces.data(), std::min<std::size_t>(residual.pieces.size(), 32));
  if (2 * std::ranges::count_if(first, shows) < std::ssize(first)) return 0;
  return claim_most(residual, shows, least);
}

bool all_wrong(const Piece& piece, const std::function<bool(Index)>& test) {
  for (Index i = 0; i < piece.count; ++i) {
    if (piece.is_wrong(i) && !test(i)) return false;
  }
  return piece.wrong != 0;
}

std::string place_of(const Trial& trial, const Piece& piece) {
  const Rect at = trial.plan.reoriented({piece.row, piece.col, 1, 1});
  return fmt::format("row {}, column {}", at.row, at.col);
}

std::vector<Diagnosis> find_symptoms(Residual& residual) {
  const std::vector<Piece> all = residual.pieces;
  std::vector<Diagnosis> found;
  for (const Symptom& symptom : all_symptoms()) {
    if (residual.pieces.empty()) break;
    if (std::optional<Diagnosis> diagnosis = symptom.find(residual)) found.push_back(*diagnosis);
  }
  // Amid a fault that is widespread and unknown, any sign shows here and there.
  const Index left = std::ssize(residual.pieces);
  if (2 * left > std::ssize(all) && 20 * residual.runs_for(left) > residual.trial.runs()) {
    residual.pieces = all;
    return {};
  }
  return found;
}

}  // namespace fp4lab::checking
