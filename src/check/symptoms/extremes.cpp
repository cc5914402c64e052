// Blocks at the ends of the range: zero, tiny, too large, or not finite.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "check/symptom.hpp"
#include "text/numbers.hpp"

namespace fp4lab::checking {
namespace {

bool is_special(const Trial& trial, const Piece& piece, Index i) {
  if (trial.reader)
    return !std::isfinite(numeric::decode(trial.with().element.format, piece.found[i]));
  const Rect at =
      trial.plan.reoriented({piece.row, std::min(piece.col + i, trial.plan.values.cols - 1), 1, 1});
  return !std::isfinite(trial.dump().values->at(at.row, at.col));
}

/// Claims the pieces, and words where they are. Nothing if there are too few.
std::optional<std::string> claim_blocks(Residual& residual, const PieceTest& shows,
                                        Index least = 1) {
  const auto first = std::ranges::find_if(residual.pieces, shows);
  if (first == residual.pieces.end()) return {};
  const Piece example = *first;
  const Index count = claim(residual, shows, least);
  if (count == 0) return {};
  std::string evidence = fmt::format("That holds for {}, the first at {}", residual.amount(count),
                                     place_of(residual.trial, example));
  if (example.scale == Outcome::wrong) {
    evidence += fmt::format(", whose scale is {} in place of {}", text::exact(example.found_scale),
                            text::exact(example.expected_scale));
  }
  return evidence + ".";
}

std::optional<Diagnosis> non_finite(Residual& residual) {
  Trial& trial = residual.trial;
  if (find_expected(trial).non_finite == 0) return {};
  if (std::optional<Diagnosis> diagnosis = spoilt_level(trial)) {
    residual.pieces.clear();
    residual.level_is_wrong = false;
    return diagnosis;
  }
  const detail::Plan& plan = trial.plan;
  std::map<Index, bool> blocks;
  const auto evidence = claim_blocks(residual, [&](const Piece& piece) {
    if (piece.holds_non_finite || plan.block == plan.stored) return piece.holds_non_finite;
    const auto [known, is_new] = blocks.try_emplace(plan.block_index(piece.row, piece.col));
    if (is_new) {
      const Rect block = plan.block_rect(piece.row / plan.block.rows, piece.col / plan.block.cols);
      known->second = detail::reference::Input(*trial.input, plan).peak(block).holds_non_finite;
    }
    return known->second;
  });
  if (!evidence) return {};
  return Diagnosis{"non-finite", "blocks that hold a NaN or an infinity are wrong",
                   "Give such a value the NaN code or its block the NaN scale, so that it shows.",
                   *evidence};
}

std::optional<Diagnosis> zero_block(Residual& residual) {
  std::set<float> others;
  for (const Piece& piece : residual.pieces) {
    if (piece.amax > 0 && piece.expected_scale < piece.found_scale)
      others.insert(piece.found_scale);
  }
  const auto shares_scale_with_values = [&](float scale) {
    return std::isfinite(scale) && others.contains(scale);
  };
  const auto evidence = claim_blocks(residual, [&](const Piece& piece) {
    if (piece.amax != 0) return false;
    // A floor under all scales is no fault of the zero blocks alone.
    if (piece.scale == Outcome::wrong) return !shares_scale_with_values(piece.found_scale);
    return std::popcount(piece.wrong) == piece.count;
  });
  if (!evidence) return {};
  if (residual.trial.level.amax == 0) residual.level_is_wrong = false;
  return Diagnosis{"zero-block", "blocks of zeros are wrong",
                   "Guard the division by a maximum or a scale of zero.", *evidence};
}

std::optional<Diagnosis> overflow(Residual& residual) {
  const Trial& trial = residual.trial;
  const numeric::Arithmetic& with = trial.with();
  const auto evidence = claim_blocks(residual, [&](const Piece& piece) {
    if (piece.scale == Outcome::wrong) {
      return !std::isfinite(piece.found_scale) && piece.expected_scale == with.scale.max;
    }
    return all_wrong(piece, [&](Index i) {
      return is_special(trial, piece, i) &&
             (std::abs(piece.scaled[i]) > with.element.max ||
              (!trial.reader && piece.expected_scale == with.scale.max));
    });
  });
  if (!evidence) return {};
  return Diagnosis{"overflow", "what is beyond the format's range became NaN or infinite",
                   "Clamp before the cast, or use a cast that saturates (cvt.satfinite).",
                   *evidence};
}

std::optional<Diagnosis> wrapping_codes(Residual& residual) {
  const float largest = residual.trial.with().element.max;
  const Index count = claim_most(residual, [&](const Piece& piece) {
    return piece.scale != Outcome::wrong &&
           all_wrong(piece, [&](Index i) { return std::abs(piece.scaled[i]) > largest; });
  });
  if (count == 0) return {};
  return Diagnosis{"overflow", "values beyond the largest element do not saturate",
                   "Clamp before the cast.",
                   fmt::format("They alone are wrong, in {}.", residual.amount(count))};
}

std::optional<Diagnosis> scale_underflow(Residual& residual) {
  const Trial& trial = residual.trial;
  const float smallest_normal = std::max(trial.with().scale.min_normal, numeric::kFloatMinNormal);
  // A floor is one scale that many blocks get in place of smaller ones, and none goes below.
  float floor = HUGE_VALF;
  if (trial.reader && trial.reader->has_scales() && !trial.theory.reading.short_scales) {
    std::vector<float> scales(trial.reader->grid().real.cols);
    for (Index row = 0; row < trial.plan.stored.rows; row += trial.reader->grid().rows_per_scale) {
      trial.reader->read_scales(row, scales.data());
      for (const float scale : scales) floor = scale > 0 ? std::min(floor, scale) : floor;
    }
  }
  const auto is_raised = [&](const Piece& piece) {
    return piece.scale == Outcome::wrong && piece.found_scale == floor &&
           piece.expected_scale < floor;
  };
  const bool has_floor = std::ranges::any_of(residual.pieces, [&](const Piece& piece) {
    return is_raised(piece) && 2 * piece.expected_scale < floor;
  });
  const auto evidence = claim_blocks(residual, [&](const Piece& piece) {
    const bool tiny = piece.expected_scale < smallest_normal && !trial.single_scale;
    return (has_floor && is_raised(piece)) ||
           (tiny && (piece.scale == Outcome::wrong || std::popcount(piece.wrong) > 1));
  });
  if (!evidence) return {};
  return Diagnosis{
      "scale-underflow", "blocks far below the tensor's maximum are wrong",
      "Let the scale go subnormal, and do not flush it to zero; or name a dialect with "
      "the floor that is meant.",
      *evidence};
}

}  // namespace

std::optional<Diagnosis> spoilt_level(Trial& trial) {
  if (!trial.reader || std::isnormal(trial.level.stored) || find_expected(trial).non_finite == 0)
    return {};
  return Diagnosis{"non-finite", "a NaN or an infinity has reached the tensor scale",
                   "Leave what is not finite out of the maximum."};
}

Symptoms extreme_symptoms() {
  return {
      {Spread::kind_of_block, non_finite}, {Spread::kind_of_block, zero_block},
      {Spread::kind_of_block, overflow},   {Spread::kind_of_block, scale_underflow},
      {Spread::values, wrapping_codes},
  };
}

}  // namespace fp4lab::checking
