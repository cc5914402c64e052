#include "gemm/instruction.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "fp4lab/error.hpp"
#include "scheme/spec.hpp"
#include "scheme/suggest.hpp"
#include "scheme/values.hpp"

namespace fp4lab {
namespace detail {
namespace {

using numeric::Format;

constexpr std::array<std::string_view, 5> kModelNames = {"blackwell", "blackwell-mma-sync",
                                                         "hopper", "fp32", "exact"};

bool is_fp8(const SchemeSpec& spec) {
  return spec.element == numeric::kE4M3 || spec.element == numeric::kE5M2;
}

bool is_f8f6f4(const SchemeSpec& spec) {
  return is_fp8(spec) || spec.element == numeric::kE2M3 || spec.element == numeric::kE3M2 ||
         spec.element == numeric::kE2M1;
}

// A kernel can repeat the scale of a block that is wider or taller than the hardware's.
bool has_scales(const SchemeSpec& spec, const Format& format, Index width) {
  return has_inner_scales(spec) && spec.scale == format && spec.block.cols % width == 0;
}

bool is_packed_fp4(const SchemeSpec& spec, const Format& scale) {
  return spec.element == numeric::kE2M1 && has_scales(spec, scale, numeric::kGroupSize);
}

bool is_plain_fp8(const SchemeSpec& spec) {
  return is_fp8(spec) && (!has_inner_scales(spec) || has_scales(spec, numeric::kFP32, 32));
}

// Blackwell kernels turn FP32 powers of two into E8M0, and give an unscaled operand scales of 1.
bool is_microscaled(const SchemeSpec& spec) {
  if (!is_f8f6f4(spec)) return false;
  return !has_inner_scales(spec) || has_scales(spec, numeric::kE8M0, 32) ||
         (is_plain_fp8(spec) && numeric::gives_powers_of_two(spec.rule));
}

bool is_half(const SchemeSpec& spec) {
  return numeric::total_bits(spec.element) == 16 && !has_inner_scales(spec);
}

std::optional<Instruction> tensor_core_instruction(Accumulation model, const SchemeSpec& a,
                                                   const SchemeSpec& b) {
  if (is_half(a) && is_half(b) && a.element == b.element) {
    return Instruction{Datapath::products, 16, numeric::kProductAdder};
  }
  const bool microscaled = is_microscaled(a) && is_microscaled(b);
  if (is_plain_fp8(a) && is_plain_fp8(b) && !(model == Accumulation::blackwell && microscaled)) {
    return Instruction{
        model == Accumulation::blackwell_mma_sync ? Datapath::lowered_products : Datapath::products,
        32, model == Accumulation::hopper ? numeric::kHopperFp8Adder : numeric::kProductAdder,
        ScaleStage::at_promotion};
  }
  if (model == Accumulation::hopper) return std::nullopt;
  for (const Format& scale : {numeric::kE4M3, numeric::kE8M0}) {
    if (is_packed_fp4(a, scale) && is_packed_fp4(b, scale)) {
      return Instruction{Datapath::groups, 64, numeric::kGroupAdder, ScaleStage::in_terms, scale};
    }
  }
  if (microscaled) return Instruction{Datapath::products, 32, numeric::kProductAdder};
  return std::nullopt;
}

}  // namespace

bool has_inner_scales(const SchemeSpec& spec) {
  return spec.scale && spec.block.cols != kWhole;
}

bool has_outer_scales(const SchemeSpec& spec) {
  return spec.scale && !has_inner_scales(spec);
}

std::optional<Instruction> find_instruction(Accumulation accumulation, const Scheme& a,
                                            const Scheme& b) {
  if (accumulation == Accumulation::fp32) return Instruction{Datapath::fp32};
  if (accumulation == Accumulation::exact) return Instruction{Datapath::exact};
  return tensor_core_instruction(accumulation, a.spec(), b.spec());
}

std::string_view accepted_operands(Accumulation accumulation) {
  if (accumulation == Accumulation::hopper) return "FP8 by FP8, BF16 by BF16, and FP16 by FP16";
  return "NVFP4 by NVFP4, any two of FP8 and the floating-point MX formats, BF16 by BF16, and FP16 "
         "by FP16";
}

}  // namespace detail

std::string_view accumulation_name(Accumulation accumulation) {
  return detail::kModelNames.at(static_cast<std::size_t>(accumulation));
}

Accumulation parse_accumulation(std::string_view name) {
  using detail::kModelNames;
  const std::string text = detail::normalized(name);
  const auto place = std::ranges::find(kModelNames, text) - kModelNames.begin();
  if (place == std::ssize(kModelNames)) {
    throw InputError(fmt::format("unknown accumulation model '{}' (the models are {}){}",
                                 detail::shortened(name), fmt::join(kModelNames, ", "),
                                 detail::suggestion(text, kModelNames)));
  }
  return static_cast<Accumulation>(place);
}

bool can_multiply(Accumulation accumulation, const Scheme& a, const Scheme& b) {
  return detail::find_instruction(accumulation, a, b).has_value();
}

}  // namespace fp4lab
