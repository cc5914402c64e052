// Codes and scales that were not made for each other.
#include <fmt/format.h>

#include "check/hypothesis.hpp"

namespace fp4lab::checking {
namespace {

using numeric::Arithmetic;

Hypothesis unrounded_scale() {
  return {Slot::code_scale, Reach::all,
          [](Theory& theory) {
            return theory.unrounded_scale = theory.scheme.spec().scale.has_value();
          },
          always({"unrounded-scale", "the codes were made with the scale before it was rounded",
                  "Round the scale first, and divide the values by what is stored."})};
}

Hypothesis inverted_scales() {
  const auto apply = [](Theory& theory) {
    theory.inverted_scales = true;
    return theory.scheme.spec().scale == numeric::kFP32;
  };
  return {Slot::code_scale, Reach::all, apply,
          always({"reciprocal-tensor-scale", "the scales are stored as their reciprocals",
                  "Store what a code is multiplied by to decode it."})};
}

Hypothesis gain(float Theory::*member, float factor, std::string_view what) {
  const auto apply = [=](Theory& theory) {
    theory.*member = factor;
    return true;
  };
  return {
      Slot::code_scale, Reach::all, apply,
      always({"wrong-format",
              fmt::format("the {} are {} what they should be", what, factor > 1 ? "twice" : "half"),
              "Look for a format with another exponent bias, such as FNUZ, or a doubled table "
              "of values."})};
}

/// FNUZ formats have a bias greater by one, no infinity and no -0.
Hypothesis fnuz(bool in_scales_too) {
  const auto bend = [=](Arithmetic& with) {
    numeric::Format format = with.element.format;
    format.specials = numeric::Specials::none;
    --format.min_exponent;
    const numeric::Grid grid = numeric::grid_of(format);
    with.zero_sign = numeric::ZeroSign::always_positive;
    with.element.format = format;
    if (!in_scales_too) return;
    with.range *= grid.max / with.element.max;
    with.element = grid;
    with.element_reciprocal = 1 / grid.max;
    with.element_exponent = static_cast<float>(numeric::max_exponent(format));
  };
  const auto apply = [=](Theory& theory) {
    theory.bends.emplace_back(bend);
    const numeric::Format& element = theory.scheme.spec().element;
    return element == numeric::kE4M3 || element == numeric::kE5M2;
  };
  return {Slot::encoding, Reach::all, apply,
          always({"wrong-format", "the codes are in the FNUZ variant of the format",
                  "Convert to the OCP format, whose bias is less by one and where 0x80 is -0."})};
}

}  // namespace

void add_arithmetic_hypotheses(Subject& subject, Hypotheses& hypotheses) {
  hypotheses.push_back(unrounded_scale());
  const bool values = subject.dump().values.has_value();
  if (!values) hypotheses.insert(hypotheses.end(), {inverted_scales(), fnuz(false), fnuz(true)});
  for (const float factor : {2.0F, 0.5F}) {
    hypotheses.push_back(gain(&Theory::scale_gain, factor, values ? "values" : "scales"));
    hypotheses.push_back(gain(&Theory::code_gain, factor, "elements"));
  }
}

}  // namespace fp4lab::checking
