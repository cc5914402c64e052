#include "gemm/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "fp4lab/error.hpp"
#include "numeric/float_mode.hpp"
#include "tensor/access.hpp"

namespace fp4lab::detail {
namespace {

std::string both(const QuantizedTensor& a, const QuantizedTensor& b) {
  return fmt::format("a ({} as '{}') by b ({} as '{}')", shape_text(a.shape), a.scheme.name(),
                     shape_text(b.shape), b.scheme.name());
}

[[noreturn]] void refuse(const Operand& a, const Operand& b, std::string_view cause) {
  throw InputError(fmt::format("cannot multiply {}: {}", both(a.tensor(), b.tensor()), cause));
}

Operand make_operand(std::string_view name, const QuantizedTensor& tensor) {
  try {
    return Operand(tensor);
  } catch (const InputError& error) {
    throw InputError(fmt::format("operand {}: {}", name, error.what()));
  }
}

bool same_signs(const numeric::Hadamard& a, const numeric::Hadamard& b) {
  for (int i = 0; i < a.size; ++i) {
    if (numeric::negates(a, i) != numeric::negates(b, i)) return false;
  }
  return true;
}

void check_transforms(const Operand& a, const Operand& b) {
  const numeric::Hadamard& left = a.plan().transform;
  const numeric::Hadamard& right = b.plan().transform;
  std::string cause;
  if ((left.size == 0) != (right.size == 0)) {
    cause = fmt::format("only {} has a Hadamard transform", left.size != 0 ? "a" : "b");
  } else if (left.size != right.size) {
    cause =
        fmt::format("their Hadamard transforms have the sizes {} and {}", left.size, right.size);
  } else if (!same_signs(left, right)) {
    cause = "their Hadamard transforms have different signs";
  } else {
    return;
  }
  refuse(a, b, cause + ", and a transform cancels only if it is the same on both");
}

void check_shapes(const Operand& a, const Operand& b, const Epilogue& epilogue) {
  if (a.plan().values.cols != b.plan().values.cols) {
    refuse(a, b,
           fmt::format("K is {} in a and {} in b; it is the last dimension, or the rows under "
                       "axis=col",
                       a.plan().values.cols, b.plan().values.cols));
  }
  const Extent result = folded({a.rows(), b.rows()});
  if (epilogue.c && Extent{epilogue.c->rows(), epilogue.c->cols()} != result) {
    refuse(a, b,
           fmt::format("the product is [{}, {}], and c is {}", result.rows, result.cols,
                       shape_text(epilogue.c->shape())));
  }
  if (epilogue.bias && (epilogue.bias->rows() != 1 || epilogue.bias->cols() != result.cols)) {
    refuse(a, b,
           fmt::format("the bias must be [{}], and is {}", result.cols,
                       shape_text(epilogue.bias->shape())));
  }
}

void check_settings(const GemmSettings& settings) {
  if (settings.output != DType::f32 && settings.output != DType::bf16) {
    throw InputError(
        fmt::format("the output of a product is F32 or BF16, not {}", dtype_name(settings.output)));
  }
  if (settings.split_k < 1) {
    throw InputError(fmt::format("K cannot be split into {} parts", settings.split_k));
  }
  if (settings.promote_every < 0) {
    throw InputError(
        fmt::format("sums cannot be promoted every {} values", settings.promote_every));
  }
}

// FP32 scales that the hardware is to read as E8M0 come from a file, which may hold anything.
bool scales_fit_e8m0(const Operand& operand) {
  if (!has_inner_scales(operand.spec()) || operand.spec().scale != numeric::kFP32) return true;
  const Buffer<std::uint8_t>& bytes = operand.tensor().scales;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(float)) {
    const auto scale = read_unaligned<float>(&bytes[at]);
    if (!numeric::is_nan(scale) && numeric::round_to(numeric::kE8M0, scale) != scale) return false;
  }
  return true;
}

Instruction choose_instruction(const Operand& a, const Operand& b, Accumulation accumulation) {
  const auto instruction = find_instruction(accumulation, a.plan().scheme, b.plan().scheme);
  if (!instruction) {
    refuse(a, b,
           fmt::format("the model '{}' has no instruction for them. It multiplies {}; the model "
                       "'fp32' takes any scheme",
                       accumulation_name(accumulation), accepted_operands(accumulation)));
  }
  if (instruction->datapath == Datapath::products &&
      instruction->scale_stage == ScaleStage::in_terms &&
      !(scales_fit_e8m0(a) && scales_fit_e8m0(b))) {
    refuse(a, b, "a block scale is not the power of two that its scheme's rule gives");
  }
  return *instruction;
}

Schedule make_schedule(const Operand& a, const Operand& b, const Instruction& instruction,
                       const GemmSettings& settings) {
  if (settings.promote_every % instruction.depth != 0) {
    refuse(a, b,
           fmt::format("their instruction takes {} values of K a step, so sums cannot be promoted "
                       "every {}",
                       instruction.depth, settings.promote_every));
  }
  Index run = settings.promote_every;
  if (instruction.scale_stage == ScaleStage::at_promotion) {
    for (const SchemeSpec* spec : {&a.spec(), &b.spec()}) {
      if (has_inner_scales(*spec)) run = std::gcd(run, spec->block.cols);
    }
  }
  const Index depth = round_up(std::max<Index>(a.cols(), 1), instruction.depth);
  run = std::min(run, depth);
  const Index granule = run > 0 ? run : instruction.depth;
  return {ceil_div(ceil_div(depth, granule), std::min(settings.split_k, depth)) * granule, run};
}

}  // namespace

bool Problem::scales_runs() const {
  return instruction.scale_stage == ScaleStage::at_promotion &&
         (has_inner_scales(a.spec()) || has_inner_scales(b.spec()));
}

Problem make_problem(const QuantizedTensor& a, const QuantizedTensor& b,
                     const GemmSettings& settings, const Epilogue& epilogue) {
  const numeric::DefaultFloatMode float_mode;
  check_settings(settings);
  Operand left = make_operand("a", a);
  Operand right = make_operand("b", b);
  check_transforms(left, right);
  check_shapes(left, right, epilogue);

  Accumulation accumulation = settings.accumulation.value_or(Accumulation::blackwell);
  std::string note;
  if (!settings.accumulation && !can_multiply(accumulation, a.scheme, b.scheme)) {
    accumulation = Accumulation::fp32;
    note = fmt::format("Blackwell cannot multiply '{}' by '{}', so the model 'fp32' was used.",
                       a.scheme.name(), b.scheme.name());
  }
  const Instruction instruction = choose_instruction(left, right, accumulation);
  const Schedule schedule = make_schedule(left, right, instruction, settings);
  Alpha alpha(left, right, epilogue.alpha);
  return {std::move(left), std::move(right), accumulation, std::move(note), instruction,
          schedule,        std::move(alpha), epilogue,     settings.output};
}

void read_addend(const TensorView& addend, Index row, Range cols, float* values) {
  const DType dtype = addend.dtype();
  const Index bytes = dtype_bytes(dtype);
  const Index step = col_stride(addend) * bytes;
  const std::byte* line = addend.memory().data() + row_offset(addend, row) * bytes;
  for (Index i = 0; i < cols.size; ++i)
    values[i] = read_value(line + (cols.first + i) * step, dtype);
}

}  // namespace fp4lab::detail
