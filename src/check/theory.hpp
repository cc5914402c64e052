// One account of what a quantizing kernel did, faults included.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "fp4lab/check.hpp"
#include "numeric/arithmetic.hpp"
#include "scheme/draft.hpp"
#include "tensor/index.hpp"

namespace fp4lab::checking {

using detail::ceil_div;
using detail::draft_of;
using detail::Extent;
using detail::Index;
using detail::Rect;
using detail::round_down;
using detail::round_up;
using detail::SchemeSpec;

/// From best to worst.
enum class Outcome : std::uint8_t { exact, close, wrong };

enum class ScaleOrder : std::uint8_t { linear, swizzled_128x4, swizzled_8x4, transposed };

/// Where the kernel put its codes and scales.
struct Reading {
  ScaleOrder order = ScaleOrder::linear;
  bool swapped_nibbles = false;
  bool short_scales = false;  // a swizzled buffer ends before its padding does
  bool drops_tail = false;    // there is nothing for a row's last, partial block
};

/// What the kernel took for its input.
enum class View : std::uint8_t { as_given, column_major, swapped_halves, other_pairing };

/// The second level that the kernel quantized with.
enum class LevelUse : std::uint8_t { measured, stored, inverse, one };

/// How the stored second level relates to the right one.
enum class LevelClaim : std::uint8_t { right, reciprocal, unrelated };

struct Theory {
  Scheme scheme;
  Reading reading{};
  View view = View::as_given;
  LevelUse level_use = LevelUse::measured;
  LevelClaim level_claim = LevelClaim::right;
  Uncertainty uncertainty{};

  /// Departures that no scheme string can name.
  std::vector<std::function<void(numeric::Arithmetic&)>> bends{};
  bool unrounded_scale = false;  // the codes come from the scale before it was rounded
  bool inverted_scales = false;  // FP32 block scales are stored as their reciprocals
  float scale_gain = 1;          // on the stored block scales
  float code_gain = 1;           // on the values, as they are rounded

  /// Whether the codes and block scales are those that the vector quantizer gives.
  [[nodiscard]] bool is_plain() const {
    return bends.empty() && !unrounded_scale && !inverted_scales && scale_gain == 1 &&
           code_gain == 1 && !reading.short_scales && !reading.drops_tail;
  }
};

ScaleOrder order_of(ScaleLayout layout);

/// Gives the theory this scheme. False if that changes nothing, or the scheme has no meaning.
bool adopt(Theory& theory, const detail::SchemeDraft& draft);

template <class Value>
bool change_key(Theory& theory, Value SchemeSpec::*field, std::type_identity_t<Value> value) {
  return adopt(theory, draft_of(theory.scheme).set(field, value));
}

/// The same for another library, which brings its own rule for powers of two.
bool change_dialect(Theory& theory, const numeric::Dialect& dialect);

}  // namespace fp4lab::checking
