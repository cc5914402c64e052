#include "gemm/plain_steps.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace fp4lab::detail {
namespace {

using numeric::kGroupSize;
using numeric::Term;

constexpr int kMostProducts = 32;
constexpr int kGroupsPerStep = 4;

struct PackedStep {
  std::array<std::uint8_t, kGroupsPerStep * kGroupSize / 2> codes{};
  std::array<float, kGroupsPerStep> scales{};

  PackedStep(const OperandReader& operand, Index row, Range ks) {
    operand.read_packed(row, ks, codes.data());
    operand.read_scales(row, ks, kGroupSize, scales.data());
  }
};

float group_step(const Problem& problem, Index row, Index col, Range ks, float c) {
  const numeric::Format& scale = problem.instruction.scale_format;
  const PackedStep a(problem.a, row, ks);
  const PackedStep b(problem.b, col, ks);
  std::array<Term, kGroupsPerStep> terms;
  for (int group = 0; group < kGroupsPerStep; ++group) {
    const int at = group * kGroupSize / 2;
    terms[group] = numeric::group_term(&a.codes[at], &b.codes[at]) *
                   numeric::term_of(scale, a.scales[group]) *
                   numeric::term_of(scale, b.scales[group]);
  }
  return numeric::fused_add(problem.instruction.adder, terms.data(), kGroupsPerStep, c);
}

struct ElementStep {
  std::array<float, kMostProducts> elements{};
  numeric::Format format;
  Term scale;

  ElementStep(const Instruction& instruction, const OperandReader& operand, Index row, Range ks)
      : format(element_format(instruction, operand)) {
    operand.read_elements(row, ks, elements.data());
    float value = 1;
    if (instruction.scale_stage == ScaleStage::in_terms) {
      operand.read_scales(row, ks, ks.size, &value);
    }
    scale = numeric::term_of(instruction.scale_format, value);
  }

  [[nodiscard]] Term at(int k) const { return numeric::term_of(format, elements[k]) * scale; }
};

float product_step(const Problem& problem, Index row, Index col, Range ks, float c) {
  const Instruction& instruction = problem.instruction;
  const bool lowered = instruction.datapath == Datapath::lowered_products;
  const ElementStep a(instruction, problem.a, row, ks);
  const ElementStep b(instruction, problem.b, col, ks);
  const auto count = static_cast<int>(ks.size);
  std::array<Term, kMostProducts> terms;
  for (int k = 0; k < count; ++k)
    terms[lowered ? numeric::lowered_place(k) : k] = a.at(k) * b.at(k);
  if (!lowered) return numeric::fused_add(instruction.adder, terms.data(), count, c);

  const int half = count / 2;
  const float first = numeric::fused_add(instruction.adder, terms.data(), half, 0);
  return c + numeric::fused_add(instruction.adder, &terms[half], half, first);
}

float fp32_steps(const Problem& problem, Index row, Index col, Range ks, float sum) {
  std::array<float, 64> a{};
  std::array<float, 64> b{};
  for (Index k = ks.first; k < ks.end(); k += std::ssize(a)) {
    const Range piece{k, std::min(std::ssize(a), ks.end() - k)};
    problem.a.read_values(row, piece, a.data());
    problem.b.read_values(col, piece, b.data());
    for (Index i = 0; i < piece.size; ++i) sum = std::fma(a[i], b[i], sum);
  }
  return sum;
}

}  // namespace

numeric::Format element_format(const Instruction& instruction, const OperandReader& operand) {
  return instruction.datapath == Datapath::lowered_products ? numeric::kFP16
                                                            : operand.spec().element;
}

float plain_steps(const Problem& problem, Index row, Index col, Range ks, float sum) {
  const Instruction& instruction = problem.instruction;
  if (instruction.datapath == Datapath::fp32) return fp32_steps(problem, row, col, ks, sum);
  const auto step = instruction.datapath == Datapath::groups ? group_step : product_step;
  // Nothing undoes a NaN.
  for (Index k = ks.first; k < ks.end() && !numeric::is_nan(sum); k += instruction.depth) {
    sum = step(problem, row, col, {k, instruction.depth}, sum);
  }
  return sum;
}

}  // namespace fp4lab::detail
