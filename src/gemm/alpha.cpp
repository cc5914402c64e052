#include "gemm/alpha.hpp"

#include "gemm/instruction.hpp"
#include "numeric/elements.hpp"

namespace fp4lab::detail {
namespace {

bool has_outer_block_scales(const Operand& operand) {
  return operand.spec().scale && !has_inner_scales(operand.spec());
}

bool has_tensor_scales(const Operand& operand) {
  const QuantizedTensor& tensor = operand.tensor();
  return has_outer_block_scales(operand) || !tensor.tensor_scale.empty() ||
         decoder_of(operand.plan(), tensor) != numeric::Decoder::tensor_scale;
}

}  // namespace

std::vector<Alpha::RowScale> Alpha::row_scales(const Operand& operand) {
  const Plan& plan = operand.plan();
  const QuantizedTensor& tensor = operand.tensor();
  const bool outer = has_outer_block_scales(operand);
  const bool by_row = plan.storage.tensor_scales > 1 || (outer && plan.blocks.size() > 1);
  const numeric::Decoder decoder = decoder_of(plan, tensor);
  const bool has_amax = decoder == numeric::Decoder::amax && !outer;

  std::vector<RowScale> scales(by_row ? operand.rows() : 1);
  for (Index row = 0; row < std::ssize(scales); ++row) {
    const numeric::Level level = read_level(tensor, decoder, row);
    const float block_scale = outer ? operand.block_scale(row, 0) : 1;
    scales[row].scale =
        has_amax && !tensor.tensor_scale.empty()
            ? level.decode
            : numeric::stored_decode_factor(plan.arithmetic, decoder, block_scale, level);
    // Where S was clamped, the maximum no longer tells what the elements were multiplied by.
    if (has_amax && level.decode > 0x1p-128F) scales[row].amax = level.amax;
  }
  return scales;
}

Alpha::Alpha(const Operand& a, const Operand& b, std::optional<float> given)
    : a_(given ? std::vector{RowScale{*given}} : row_scales(a)),
      b_(given ? std::vector{RowScale{}} : row_scales(b)),
      range_reciprocal_(static_cast<float>(
          1 / (double{a.plan().arithmetic.range} * double{b.plan().arithmetic.range}))),
      applies_(given || has_tensor_scales(a) || has_tensor_scales(b)) {}

float Alpha::at(Index row, Index col) const {
  const RowScale& a = a_[a_.size() > 1 ? row : 0];
  const RowScale& b = b_[b_.size() > 1 ? col : 0];
  if (a.amax && b.amax) {
    const float maxima = *a.amax * *b.amax;
    const bool overflowed =
        !numeric::is_finite(maxima) && numeric::is_finite(*a.amax) && numeric::is_finite(*b.amax);
    if (!overflowed && range_reciprocal_ >= numeric::kFloatMinNormal &&
        numeric::is_finite(range_reciprocal_)) {
      return maxima * range_reciprocal_;
    }
  }
  return a.scale * b.scale;
}

}  // namespace fp4lab::detail
