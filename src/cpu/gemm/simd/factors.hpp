// The vector kernels whose terms are single products, and the panels that they read. A panel holds
// kPanelWidth rows side by side, k by k, and the panels of an operand follow each other.
#pragma once

#include "cpu/gemm/simd/kernels.hpp"

namespace fp4lab::detail::simd {

/// The kernels work on whole multiples of these.
inline constexpr Extent kFactorBlock = {8, kPanelWidth};
inline constexpr Extent kNarrowBlock = {8, 2 * kPanelWidth};
/// The most values of K that are packed at a time.
inline constexpr Index kMostFactors = 256;
/// No sum of kMostFactors products can overflow if no factor has a higher exponent than this, and
/// the sum starts below kLargestStart.
inline constexpr int kHighestFactorExponent = 56;
inline constexpr float kLargestStart = 0x1p120F;

/// The rows of a panel, as they are stored. Their elements are floats of 4, 8 or 16 bits.
struct StoredFactors {
  const std::uint8_t* codes;  // each row is readable up to a multiple of 16 bytes
  Index pitch;
  Index code_bits;
  numeric::Format format;
  int min_exponent;     // of the format in which the tensor core reads the elements
  const float* scales;  // powers of two, with the rows side by side
  Index scale_depth;    // the values of K that share a scale: 8, 16 or 32
  Index depth;
  bool lowered;  // each step is to be put in the order of numeric::lowered_place
  bool is_b;
};

/// A byte for each row of a. Each row of b has four copies, so that one vector of bytes can serve
/// four rows of outputs.
constexpr Index panel_bytes(bool is_b) {
  return is_b ? 4 * kPanelWidth : kPanelWidth;
}

/// Writes each element times its scale, and panel_bytes of exponents for each k. The byte of a less
/// that of b, or else 0, is the exponent field by which their product is aligned. Returns the rows
/// that are fit: the others hold NaN, infinity or too large a factor, and get finite values anyway.
extern LaneBits (&pack_factors)(const StoredFactors& in, float* values, std::uint8_t* exponents);

struct Factors {
  const float* values;
  const std::uint8_t* exponents;
  const LaneBits* fit;
  bool is_all_fit;
};

struct FactorOperands {
  Factors a;
  Factors b;
  numeric::Adder adder;
  Index step_depth;
};

// Any floats, summed in doubles

/// The widest mantissa for which the kernel's proof holds.
inline constexpr int kMostFactorMantissaBits = 11;

/// Writes a panel's values as doubles, and panel_bytes of sign bits for every four values of k.
/// Returns the largest sum of significands in a step of a row.
extern float (&widen_factors)(const float* values, Index depth, Index step_depth, bool is_b,
                              double* wide, std::uint8_t* signs);

struct WideFactors {
  const double* values;
  const std::uint8_t* signs;
};

struct WideOperands {
  FactorOperands factors;
  WideFactors a;
  WideFactors b;
  float significands;  // the most that widen_factors returned for a
  bool lowered;        // steps go in pairs from zero, and each pair's sum is added to nearest
};

/// Arithmetic must round toward zero.
extern void (&add_product_terms)(const WideOperands& operands, const SumBlock& block);

// FP8 and narrower floats, summed in 16-bit integers

/// The only adder, step and mantissas that the kernel follows.
inline constexpr numeric::Adder kNarrowAdder = {25, -133, 23};
inline constexpr Index kNarrowStep = 32;
inline constexpr int kNarrowMantissaBits = 3;

/// A bit for each value of k in a step.
using StepBits = std::uint32_t;

/// One step of the rows of a panel.
struct alignas(64) PanelStep {
  /// Each two elements as 16-bit integers, in units of 2^-12 of the binade in a and 2^-13 in b.
  std::int32_t pairs[kNarrowStep / 2][kPanelWidth];
  /// A power of two: at least 2^e of each element, the row's length over 7.8, and 2^-50.
  float binades[kPanelWidth];
  /// One over the binade, or 0 for a row of zeros.
  float weights[kPanelWidth];
  /// For every four rows and each k: the least of an element's lowest bit times its row's weight.
  float grains[kPanelWidth / 4][kNarrowStep];
};

/// The grain from which an integer of `pairs` is exact.
constexpr float least_whole_grain(bool is_b) {
  return is_b ? 0x1p-13F : 0x1p-12F;
}

extern void (&pack_steps)(const StoredFactors& in, const float* values, PanelStep* steps);

struct NarrowOperands {
  FactorOperands factors;
  const PanelStep* a;
  const PanelStep* b;
  bool uses_vnni;  // where the target and the processor have it
};

/// Arithmetic must round toward zero. Returns how many steps of an output needed the true E.
extern Index (&add_narrow_products)(const NarrowOperands& operands, const SumBlock& block);

// CDNA3

/// The only adder that the kernel follows, in steps of 8 or 16.
inline constexpr numeric::Adder kLateAdder = {
    24, -126, 23, numeric::SumRounding::nearest_even, numeric::SumRounding::toward_zero, 31};

extern void (&add_late_addends)(const FactorOperands& operands, bool two_lanes,
                                const SumBlock& block);

}  // namespace fp4lab::detail::simd
