#include "tensor/plan.hpp"

#include <algorithm>
#include <cmath>

#include "numeric/float_mode.hpp"
#include "scheme/extended.hpp"
#include "tensor/codebook.hpp"
#include "tensor/shards.hpp"
#include "tensor/storage.hpp"
#include "tensor/tensor_scale_sizes.hpp"

namespace fp4lab::detail {
namespace {

using numeric::Arithmetic;
using numeric::Decoder;
using numeric::Formula;
using numeric::ScalePath;
using numeric::ScaleRule;

ScalePath scale_path(const SchemeSpec& spec) {
  if (!spec.scale) return ScalePath::none;
  const bool te_fp8 = spec.dialect->formula == Formula::te && spec.scale == numeric::kFP32 &&
                      spec.global == GlobalScale::none &&
                      (spec.rule == ScaleRule::nearest || spec.rule == ScaleRule::rceil);
  if (te_fp8 && !is_extended(spec)) return ScalePath::reciprocal;
  return numeric::gives_powers_of_two(spec.rule) ? ScalePath::power_of_two : ScalePath::rounded;
}

numeric::Format input_format(DType dtype) {
  if (dtype == DType::bf16) return numeric::kBF16;
  return dtype == DType::f16 ? numeric::kFP16 : numeric::kFP32;
}

void follow_dialect(const SchemeSpec& spec, Arithmetic& with) {
  const numeric::Dialect& dialect = *spec.dialect;
  const bool e2m1 = spec.element == numeric::kE2M1;
  // With a power of two alone every dialect is exact, so all may take the fastest formula.
  const bool exact = !with.has_tensor_scale && with.path != ScalePath::rounded;
  with.formula = exact ? Formula::te : dialect.formula;
  with.divides = with.formula == Formula::plain || with.formula == Formula::modelopt ||
                 with.formula == Formula::compressed_tensors;
  with.stays_in_input_type = with.formula == Formula::compressed_tensors &&
                             !with.has_tensor_scale && spec.scale == numeric::kFP32 &&
                             spec.rule == ScaleRule::nearest && with.input.format != numeric::kFP32;
  with.decoder = with.has_tensor_scale ? dialect.decoder : Decoder::tensor_scale;
  with.zero_sign = element_conventions(spec).zero_sign;
  with.rounded_log2 = dialect.rounded_log2 && spec.rule == dialect.power_rule;
  with.nan_scale_is_zero = dialect.own_e4m3_scales && spec.scale == numeric::kE4M3;
  with.ggml_scale_rounding = with.nan_scale_is_zero && spec.rule == ScaleRule::nearest;
  with.searches_codes = dialect.searches_codes && e2m1 && spec.scale && !with.has_prescale &&
                        spec.rounding == numeric::Rounding::nearest_toward_zero;
  with.decodes_negative_zero = element_conventions(spec).decodes_negative_zero;
  if (dialect.even_rule_of_e2m1 && spec.element == numeric::kE4M3) with.even_threshold = 1.75F;
}

void set_exponent_limits(Arithmetic& with) {
  const numeric::Format& element = with.element.format;
  const numeric::Format& scale = with.scale.format;
  const int emax = numeric::max_exponent(element);
  const int top_binade_bits = element.mantissa_bits - std::max(element.min_exponent - emax, 0);
  with.element_exponent = static_cast<float>(emax);
  with.even_threshold = 2 - numeric::power_of_two(-(top_binade_bits + 1));
  with.lowest_scale_exponent =
      static_cast<float>(std::max(std::ilogb(with.scale.min_positive), -127));
  with.highest_scale_exponent = static_cast<float>(numeric::max_exponent(scale));
}

Arithmetic make_arithmetic(const SchemeSpec& spec, DType dtype) {
  Arithmetic with;
  with.element = numeric::grid_of(spec.element);
  with.scale = numeric::grid_of(spec.scale.value_or(numeric::kFP32));
  with.input = numeric::grid_of(input_format(dtype));
  with.path = scale_path(spec);
  with.rule = spec.rule;
  with.rounding = spec.rounding;
  with.has_tensor_scale = spec.global != GlobalScale::none;
  with.element_reciprocal = 1 / with.element.max;
  with.range = aimed_element(spec) * spec.global_max;
  with.range_reciprocal = 1 / with.range;
  if (dtype == DType::bf16 && spec.block != kTensorBlock) with.largest_reciprocal = with.input.max;

  const auto numerator = static_cast<float>(spec.prescale.numerator);
  const auto denominator = static_cast<float>(spec.prescale.denominator);
  with.has_prescale = spec.prescale != Fraction{};
  with.prescale = numerator / denominator;
  with.prescale_inverse = denominator / numerator;

  set_exponent_limits(with);
  follow_dialect(spec, with);
  return with;
}

numeric::Hadamard make_transform(const SchemeSpec& spec, DType dtype) {
  numeric::Hadamard transform{.size = spec.rht, .rounds_to_bf16 = dtype == DType::bf16};
  if (spec.rht == 0) return transform;
  if (spec.signs.kind == HadamardSigns::Kind::te) {
    transform.minus[0] = numeric::kTransformerEngineSigns;
  } else if (spec.signs.kind == HadamardSigns::Kind::seeded) {
    numeric::draw_signs(transform, spec.signs.seed);
  }
  return transform;
}

}  // namespace

numeric::TensorScale Plan::tensor_scale_of(float amax) const {
  if (!spec().eden || arithmetic.formula != Formula::plain)
    return numeric::tensor_scale_of(arithmetic, amax);
  // Quartet II divides twice.
  Arithmetic second = arithmetic;
  second.range = aimed_element(spec());
  numeric::TensorScale tensor_scale = numeric::tensor_scale_of(second, amax / spec().global_max);
  tensor_scale.amax = amax;
  return tensor_scale;
}

Rect Plan::block_rect(Index block_row, Index block_col) const {
  const Index row = block_row * block.rows;
  const Index col = block_col * block.cols;
  return {row, col, std::min(block.rows, stored.rows - row),
          std::min(block.cols, stored.cols - col)};
}

Plan make_plan(const Scheme& scheme, const Shape& shape, DType dtype) {
  const SchemeSpec& spec = scheme.spec();
  const Storage storage = storage_of(scheme, shape);
  const Extent values = spec.transposed ? folded(shape).transposed() : folded(shape);
  const Extent stored = {storage.rows, storage.cols};
  Extent block = block_extent(spec, stored);
  if (spec.global == GlobalScale::row) block.rows = 1;
  return {.scheme = scheme,
          .arithmetic = make_arithmetic(spec, dtype),
          .transform = make_transform(spec, dtype),
          .storage = storage,
          .values = values,
          .stored = stored,
          .block = block,
          .blocks = {ceil_div(stored.rows, block.rows), ceil_div(stored.cols, block.cols)},
          .codebook = is_extended(spec) ? std::make_shared<const Codebook>(spec) : nullptr,
          .row_runs = ceil_div(stored.cols, numeric::kRandomRun)};
}

Plan make_plan(const QuantizedView& result, DType dtype) {
  Plan plan = make_plan(result.scheme, result.shape, dtype);
  const Shard& shard = result.shard;
  const Extent own = folded(result.shape);
  const Rect piece = {shard.first_row, shard.first_col, own.rows, own.cols};
  const Shape whole_shape = {shard.whole_rows != 0 ? shard.whole_rows : own.rows,
                             shard.whole_cols != 0 ? shard.whole_cols : own.cols};
  check_shard(result.scheme, piece, folded(whole_shape));
  if (folded(whole_shape) == own) return plan;
  const Rect place = plan.reoriented(piece);
  const Plan whole = make_plan(result.scheme, whole_shape, dtype);
  plan.row_runs = whole.row_runs;
  plan.first_run = whole.random_run(place.row, place.col);
  return plan;
}

TensorScaleSizes tensor_scale_sizes(const Scheme& scheme, const Storage& storage) {
  const numeric::DefaultFloatMode float_mode;
  const Decoder decoder = numeric::stored_decoder(make_arithmetic(scheme.spec(), DType::f32));
  const Index count = storage.tensor_scales;
  return {count, decoder == Decoder::amax ? count : 0,
          decoder == Decoder::global_scale ? count : 0};
}

QuantizedView make_room(const TensorView& tensor, QuantizedTensor& result, ScaleLayout layout) {
  const Storage storage = storage_of(result.scheme, tensor.shape(), layout);
  const TensorScaleSizes sizes = tensor_scale_sizes(result.scheme, storage);
  result.shape = tensor.shape();
  result.dtype = tensor.dtype();
  result.codes.resize(storage.rows * storage.code_row_bytes);
  result.scales.resize(storage.scale_bytes);
  result.scale_layout = layout;
  result.tensor_scale.resize(sizes.tensor_scale);
  result.amax.resize(sizes.amax);
  result.global_scale.resize(sizes.global_scale);
  result.non_finite = 0;
  return result.view();
}

void store_tensor_scale(const Plan& plan, const numeric::TensorScale& tensor_scale, Index index,
                        const QuantizedView& result) {
  if (result.tensor_scale.empty()) return;
  result.tensor_scale[index] = numeric::stored_tensor_scale(plan.arithmetic, tensor_scale).decode;
  const Decoder decoder = decoder_of(plan, result);
  if (decoder == Decoder::amax) result.amax[index] = tensor_scale.amax;
  if (decoder == Decoder::global_scale) result.global_scale[index] = tensor_scale.encode;
}

Decoder decoder_of(const Plan& plan, const QuantizedView& tensor) {
  const Decoder decoder = numeric::stored_decoder(plan.arithmetic);
  const bool missing = (decoder == Decoder::amax && tensor.amax.empty()) ||
                       (decoder == Decoder::global_scale && tensor.global_scale.empty());
  return missing ? Decoder::tensor_scale : decoder;
}

numeric::TensorScale read_tensor_scale(const QuantizedView& tensor, Decoder decoder, Index row) {
  const auto entry = [&](std::span<const float> values) {
    return values.empty() ? 1.0F : values[values.size() == 1 ? 0 : row];
  };
  return {.amax = decoder == Decoder::amax ? entry(tensor.amax) : 0,
          .encode = decoder == Decoder::global_scale ? entry(tensor.global_scale) : 1,
          .decode = decoder == Decoder::global_scale ? 1 : entry(tensor.tensor_scale)};
}

}  // namespace fp4lab::detail
