#include "check/theory.hpp"

#include "fp4lab/error.hpp"
#include "recipe/scheme_draft.hpp"
#include "scheme/spec.hpp"

namespace fp4lab::checking {
namespace {

bool adopt(Theory& theory, const detail::SchemeDraft& draft) {
  try {
    const Scheme before = std::exchange(theory.scheme, draft.parsed());
    return theory.scheme != before;
  } catch (const SchemeError&) {
    return false;
  }
}

}  // namespace

ScaleOrder order_of(ScaleLayout layout) {
  if (layout == ScaleLayout::linear) return ScaleOrder::linear;
  return layout == ScaleLayout::swizzled_128x4 ? ScaleOrder::swizzled_128x4
                                               : ScaleOrder::swizzled_8x4;
}

bool change_keys(Theory& theory, KeyChanges changes) {
  detail::SchemeDraft draft = detail::draft_of(theory.scheme.name());
  for (const auto& [key, value] : changes) {
    if (value.empty()) {
      draft.keys.erase(std::string(key));
    } else {
      draft.set(key, value);
    }
  }
  return adopt(theory, draft);
}

bool change_dialect(Theory& theory, const numeric::Dialect& dialect) {
  const detail::SchemeSpec& spec = theory.scheme.spec();
  detail::SchemeDraft draft = detail::draft_of(theory.scheme.name());
  draft.set("dialect", dialect.name);
  if (spec.scale && spec.scale->mantissa_bits == 0) draft.keys.erase("rule");
  if (!dialect.has_tensor_scale || !spec.dialect->has_tensor_scale) draft.keys.erase("global");
  return adopt(theory, draft);
}

}  // namespace fp4lab::checking
