// A kernel that took a strided input for a contiguous one. The values in the gaps are unknown, so
// this goes by signs alone, which no scale changes.
#include <fmt/format.h>

#include <algorithm>

#include "check/symptom.hpp"

namespace fp4lab::checking {
namespace {

int sign_of(float value) {
  return (value > 0 ? 1 : 0) - (value < 0 ? 1 : 0);
}

int dumped_sign(const Trial& trial, Index item) {
  const Index row = item / trial.plan.stored.cols;
  const Index col = item % trial.plan.stored.cols;
  if (!trial.reader) return sign_of(trial.dump().values->at(row, col));
  std::uint32_t code = 0;
  trial.reader->read_codes(row, col, 1, &code);
  return sign_of(numeric::decode(trial.with().element.format, code));
}

/// Whether input value (row, col) is output value row * pitch + col * step.
bool signs_agree(const Trial& trial, Index pitch, Index step) {
  constexpr Index kRows = 4;
  constexpr Index kCols = 128;
  constexpr Index kLeastOfEachSign = 16;
  const TensorView& input = *trial.input;
  Index positive = 0;
  Index negative = 0;
  const Index first_row = step == 1 ? 1 : 0;
  for (Index row = first_row; row < std::min(input.rows(), first_row + kRows); ++row) {
    for (Index col = 0; col < std::min(input.cols(), kCols); ++col) {
      const Index item = row * pitch + col * step;
      const int sign = item < input.size() ? dumped_sign(trial, item) : 0;
      if (sign == 0) continue;
      if (sign != sign_of(input.at(row, col))) return false;
      ++(sign > 0 ? positive : negative);
    }
  }
  return std::min(positive, negative) >= kLeastOfEachSign;
}

std::optional<Diagnosis> wrong_pitch(Residual& residual) {
  constexpr Index kWidestParent = 16;
  const Trial& trial = residual.trial;
  const Index cols = trial.input->cols();
  if (trial.plan.spec().transposed || trial.plan.transform.size > 0) return {};
  if (trial.theory.reading.drops_tail || 3 * residual.survey.wrong < trial.runs()) return {};
  if (signs_agree(trial, cols, 1)) return {};

  const auto found = [&](std::string evidence) {
    residual.pieces.clear();
    residual.level_is_wrong = false;
    return Diagnosis{"strides", "a strided input was read as if it were contiguous",
                     "Follow the input's strides, or make it contiguous first.",
                     std::move(evidence)};
  };
  for (Index step = 2; step <= 4; ++step) {
    if (signs_agree(trial, step * cols, step)) {
      return found(fmt::format("The input's signs appear in the output {} columns apart.", step));
    }
  }
  for (Index pitch = cols + 1; pitch <= std::min(kWidestParent * cols, trial.input->size());
       ++pitch) {
    if (signs_agree(trial, pitch, 1)) {
      return found(
          fmt::format("The signs of the input's rows appear in the output {} values "
                      "apart, and not {}.",
                      pitch, cols));
    }
  }
  return {};
}

}  // namespace

Symptoms pitch_symptoms() {
  return {{Spread::whole_dump, wrong_pitch}};
}

}  // namespace fp4lab::checking
