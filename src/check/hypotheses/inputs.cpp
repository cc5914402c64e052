// A sound quantization of the wrong values.
#include "check/hypothesis.hpp"
#include "tensor/access.hpp"

namespace fp4lab::checking {
namespace {

Hypothesis other_view(View view, const Diagnosis& diagnosis) {
  const auto apply = [=](Theory& theory) {
    theory.view = view;
    return true;
  };
  return {Slot::view, Reach::all_and_costly, apply, always(diagnosis)};
}

}  // namespace

void add_input_hypotheses(Subject& subject, Hypotheses& hypotheses) {
  const Fusion fusion = subject.settings().fusion;
  if (fusion == Fusion::none) {
    const TensorView& input = subject.input();
    if (std::min(input.rows(), input.cols()) == 1) return;
    Hypothesis strides = other_view(
        View::column_major, {"strides", "a column-major input was read as if it were row-major",
                             "Follow the input's strides, or make it contiguous first."});
    // The bytes may be those of the wrong axis too. An input that is column-major settles it.
    if (detail::row_stride(input) == 1) {
      strides.reach = Reach::all;
      hypotheses.insert(hypotheses.begin(), strides);
    } else if (input.rows() != input.cols()) {
      hypotheses.push_back(strides);
    }
    return;
  }
  hypotheses.push_back(
      other_view(View::swapped_halves, {"config", "the gate and up halves are swapped",
                                        "The gate, which goes through silu, comes first."}));
  const bool split = fusion == Fusion::silu_mul;
  hypotheses.push_back(other_view(
      View::other_pairing,
      {"config", split ? "gate and up were read as interleaved" : "gate and up were read as halves",
       split ? "If that is meant, use --pre silu-mul-interleaved."
             : "If that is meant, use --pre silu-mul."}));
}

}  // namespace fp4lab::checking
