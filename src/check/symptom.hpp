// Faults that cannot be undone, and are known by where and how the dump is wrong.
// To add one, write it in a file of symptoms/ and list it at the end of that file.
#pragma once

#include <functional>
#include <optional>

#include "check/diagnosis.hpp"
#include "check/survey.hpp"

namespace fp4lab::checking {

/// What is still wrong under a theory.
struct Residual {
  Trial& trial;
  const Survey& survey;
  std::vector<Piece> pieces{};  // that no symptom has claimed; a sample, if there are many
  double runs_per_piece = 1;
  bool level_is_wrong = false;

  /// How many runs of the dump so many pieces stand for.
  [[nodiscard]] Index runs_for(Index count) const;
  /// "12 runs of 16 values", or "about 12,000 runs of 16 values".
  [[nodiscard]] std::string amount(Index count) const;
};

Residual residual_of(Trial& trial, const Survey& survey);

using PieceTest = std::function<bool(const Piece&)>;

/// Removes the pieces that show a sign and returns their number, if there are at least `least`.
Index claim(Residual& residual, const PieceTest& shows, Index least = 1);
/// For a sign that could be chance: there must be several, and they must be most of what is left.
Index claim_most(Residual& residual, const PieceTest& shows, Index least = 4);

/// `claim_most` for a costly test: a look at the first few pieces spares most dumps the rest.
Index claim_most_if_likely(Residual& residual, const PieceTest& shows, Index least);

/// Whether `test(i)` holds for every wrong value of the piece, of which there is at least one.
bool all_wrong(const Piece& piece, const std::function<bool(Index)>& test);

/// "row 3, column 32", in the original tensor.
std::string place_of(const Trial& trial, const Piece& piece);

/// How much a symptom claims. They are tried in this order, since the later ones could be chance.
enum class Spread : std::uint8_t { whole_dump, rows, kind_of_block, runs, values };

struct Symptom {
  Spread spread;
  /// Takes what it explains out of the residual.
  std::optional<Diagnosis> (*find)(Residual& residual);
};

using Symptoms = std::vector<Symptom>;

Symptoms region_symptoms();
Symptoms pitch_symptoms();
Symptoms extreme_symptoms();
Symptoms rounding_symptoms();
Symptoms scale_symptoms();

/// Tries every symptom, and leaves in the residual what none has claimed.
std::vector<Diagnosis> find_symptoms(Residual& residual);

/// For a dump in which every byte of the codes is the same, and every byte of the scales.
std::optional<Diagnosis> blank_dump(Trial& trial, const Survey& survey);

/// For a dump whose tensor scale a NaN or an infinity has spoilt, and with it everything else.
std::optional<Diagnosis> spoilt_level(Trial& trial);

}  // namespace fp4lab::checking
