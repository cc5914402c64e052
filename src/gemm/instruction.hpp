// Which instruction a model multiplies two schemes with.
#pragma once

#include <optional>

#include "fp4lab/gemm.hpp"
#include "numeric/fused_add.hpp"
#include "tensor/index.hpp"

namespace fp4lab::detail {

enum class Datapath {
  groups,            // a term is 16 products of packed FP4
  products,          // a term is one product
  lowered_products,  // FP8 as two FP16 steps and an FP32 addition
  fp32,
  exact,
};

/// Where the block scales are applied. Those that span K always go into alpha.
enum class ScaleStage { in_terms, at_promotion };

struct Instruction {
  Datapath datapath = Datapath::fp32;
  Index depth = 1;  // the values of K in one step
  numeric::Adder adder{};
  ScaleStage scale_stage = ScaleStage::in_terms;
  numeric::Format scale_format = numeric::kE8M0;  // in which a tensor core reads the block scales
};

/// Whether the scheme has block scales that change along K.
bool has_inner_scales(const detail::SchemeSpec& spec);
/// Whether it has block scales that span K, and so belong to alpha.
bool has_outer_scales(const detail::SchemeSpec& spec);

/// Nothing if the model cannot multiply the two.
std::optional<Instruction> find_instruction(Accumulation accumulation, const Scheme& a,
                                            const Scheme& b);

/// What the model does multiply, for a message.
std::string_view accepted_operands(Accumulation accumulation);

}  // namespace fp4lab::detail
