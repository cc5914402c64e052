#include "check/theory.hpp"

#include "fp4lab/error.hpp"

namespace fp4lab::checking {

bool adopt(Theory& theory, const detail::SchemeDraft& draft) {
  try {
    const Scheme before = std::exchange(theory.scheme, Scheme(draft));
    return theory.scheme != before;
  } catch (const SchemeError&) {
    return false;
  }
}

ScaleOrder order_of(ScaleLayout layout) {
  if (layout == ScaleLayout::linear) return ScaleOrder::linear;
  return layout == ScaleLayout::swizzled_128x4 ? ScaleOrder::swizzled_128x4
                                               : ScaleOrder::swizzled_8x4;
}

bool change_dialect(Theory& theory, const numeric::Dialect& dialect) {
  const detail::SchemeSpec& spec = theory.scheme.spec();
  detail::SchemeDraft draft = draft_of(theory.scheme).set(&SchemeSpec::dialect, &dialect);
  if (spec.scale && spec.scale->mantissa_bits == 0) draft.unset(&SchemeSpec::rule);
  if (!dialect.has_tensor_scale || !spec.dialect->has_tensor_scale)
    draft.unset(&SchemeSpec::global);
  return adopt(theory, draft);
}

}  // namespace fp4lab::checking
