// The right codes and scales, in the wrong places.
#include <fmt/format.h>

#include "check/hypothesis.hpp"

namespace fp4lab::checking {
namespace {

constexpr std::array<std::string_view, 4> kOrders = {"linear", "128x4", "8x4", "transposed"};

std::string_view name_of(ScaleOrder order) {
  return kOrders.at(static_cast<std::size_t>(order));
}

Hypothesis scale_layout(ScaleOrder order, ScaleOrder declared) {
  const bool turned = order == ScaleOrder::transposed;
  return {Slot::layout, Reach::all,
          [=](Theory& theory) {
            theory.reading.order = order;
            return theory.scheme.spec().block != detail::kTensorBlock;
          },
          always({"scale-layout",
                  turned ? "the scales are transposed"
                         : fmt::format("the scales are in the {} layout", name_of(order)),
                  turned ? "Write the scales of a row of codes next to each other."
                         : fmt::format("Write them in the {} layout, or if this one is meant, "
                                       "declare it with --scale-layout {}.",
                                       name_of(declared), name_of(order))})};
}

Hypothesis short_scales() {
  return {Slot::layout, Reach::all,
          [](Theory& theory) { return theory.reading.short_scales = true; },
          always({"scale-padding", "the swizzled scales end before their padding does",
                  "Allocate whole tiles. As it is, the kernel writes, or a GEMM reads, beyond the "
                  "buffer."})};
}

Hypothesis swapped_nibbles() {
  return {Slot::nibbles, Reach::all,
          [](Theory& theory) {
            theory.reading.swapped_nibbles = true;
            return numeric::total_bits(theory.scheme.spec().element) <= 4;
          },
          always({"nibble-order", "the nibbles are swapped",
                  "Put the even column in the low nibble. cvt.e2m1x2 puts its first source in the "
                  "high one."})};
}

Index stored_cols(const TensorView& input, const Theory& theory) {
  return storage_of(theory.scheme, input.shape()).cols;
}

bool has_tail(const TensorView& input, const Theory& theory) {
  const Index width = theory.scheme.spec().block.cols;
  const Index cols = stored_cols(input, theory);
  return width > 0 && cols > width && cols % width != 0;
}

Hypothesis dropped_tail(const TensorView& input) {
  return {Slot::blocks, Reach::all,
          [&input](Theory& theory) { return theory.reading.drops_tail = has_tail(input, theory); },
          always({"tail-block", "the last, partial block of each row has no scale",
                  "Round the number of blocks up, and treat the missing values as zeros."})};
}

Hypothesis inferred_block(const TensorView& input, bool counts_up, bool sizes_up) {
  const auto apply = [=, &input](Theory& theory) {
    if (!has_tail(input, theory)) return false;
    const detail::BlockShape block = theory.scheme.spec().block;
    const Index cols = stored_cols(input, theory);
    const Index count = counts_up ? ceil_div(cols, block.cols) : cols / block.cols;
    const Index width = sizes_up ? ceil_div(cols, count) : cols / count;
    return change_key(theory, &SchemeSpec::block, {block.rows, width});
  };
  return {Slot::blocks, Reach::all, apply, [](const Evidence& evidence) {
            return std::vector<Diagnosis>{
                {"tail-block",
                 fmt::format("the blocks are {} wide, as if inferred from the number of scales",
                             evidence.with.plan.block.cols),
                 "Keep the scheme's block size, and let the last block of a row be partial."}};
          }};
}

}  // namespace

void add_placement_hypotheses(Subject& subject, Hypotheses& hypotheses) {
  for (const bool counts_up : {true, false}) {
    for (const bool sizes_up : {true, false}) {
      hypotheses.push_back(inferred_block(subject.input(), counts_up, sizes_up));
    }
  }
  if (subject.dump().values) return;
  const ScaleOrder declared = order_of(subject.dump().scale_layout);
  for (const ScaleOrder order : {ScaleOrder::linear, ScaleOrder::swizzled_128x4,
                                 ScaleOrder::swizzled_8x4, ScaleOrder::transposed}) {
    if (order != declared) hypotheses.push_back(scale_layout(order, declared));
  }
  if (declared != ScaleOrder::linear) hypotheses.push_back(short_scales());
  hypotheses.push_back(swapped_nibbles());
  hypotheses.push_back(dropped_tail(subject.input()));
}

}  // namespace fp4lab::checking
