// The verdict on a few neighbouring values and their scale, under one theory.
#pragma once

#include <array>
#include <map>

#include "check/trial.hpp"

namespace fp4lab::checking {

/// What a dump of values holds where no element gives its value.
inline constexpr std::uint32_t kOffGrid = ~0U;

/// The part of a run that lies in one block. Positions are those of the stored matrix.
struct Piece {
  Index row = 0;
  Index col = 0;
  Index count = 0;
  std::array<float, kRun> inputs{};

  float amax = 0;  // of the block
  bool holds_non_finite = false;
  float expected_scale = 1;
  float found_scale = 1;
  Outcome scale = Outcome::exact;

  /// Judged by the right scale, or by the stored one if that is close.
  Outcome codes = Outcome::exact;
  std::array<std::uint32_t, kRun> found{};
  /// These are whole only if the judge was thorough.
  std::array<float, kRun> scaled{};
  std::uint32_t wrong = 0;  // a bit for each value
  Index differing = 0;

  [[nodiscard]] bool fails() const { return scale == Outcome::wrong || codes == Outcome::wrong; }
  [[nodiscard]] bool is_wrong(Index i) const { return (wrong >> i & 1U) != 0; }
};

/// One thread's. The trial must outlive it.
class Judge {
 public:
  /// A hasty judge leaves a piece at its first wrong code. Tables pay over many pieces.
  enum class Manner : std::uint8_t { hasty, thorough };
  Judge(const Trial& trial, Manner manner, bool builds_tables = false);

  /// Judges the piece that starts at `col`, whose values are at `inputs`. For a dump of values,
  /// `dumped` is the same place in those, after the transform; its whole run must be there.
  const Piece& examine(Index row, Index col, const float* inputs, const float* dumped);

  /// Whether the piece's codes are right for its stored scale, whatever that is.
  bool fits_stored_scale(const Piece& piece);

 private:
  [[nodiscard]] Rect block() const;
  [[nodiscard]] numeric::BlockScale right_scale() const;
  [[nodiscard]] numeric::BlockScale with_factor(float scale) const;
  [[nodiscard]] float as_stored(float scale) const;
  [[nodiscard]] std::uint32_t expected_code(Index i, const numeric::BlockScale& scale) const;
  bool block_holds_non_finite();
  Interval scales_in_doubt();
  bool is_close_scale(float scale);
  void judge_scale(numeric::BlockScale& scale);
  void judge_codes(const numeric::BlockScale& scale);
  void judge_values(const numeric::BlockScale& scale, const float* dumped);

  const Trial& trial_;
  const numeric::Arithmetic& with_;
  Manner manner_;
  bool stochastic_;
  /// For each code, scaled values that give it beyond doubt; both ends are left out.
  std::vector<Interval> sure_;
  Piece piece_;
  Index block_ = 0;
  std::map<Index, bool> tall_non_finite_;
  std::map<Index, Interval> tall_scales_;
};

}  // namespace fp4lab::checking
