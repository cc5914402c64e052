#include "check/gemm/dialects.hpp"

#include <fmt/format.h>

#include "check/theory.hpp"
#include "fp4lab/quantize.hpp"
#include "scheme/spec.hpp"

namespace fp4lab::checking {
namespace {

QuantizedTensor in_dialect(FloatOperand operand, const numeric::Dialect& dialect,
                           const Options& options) {
  Theory theory = {operand.quantized.scheme};
  if (operand.floats == nullptr || !change_dialect(theory, dialect)) return operand.quantized;
  return quantize(*operand.floats, theory.scheme, options);
}

}  // namespace

GemmCheckResult try_other_dialects(GemmCheckResult result, FloatOperand a, FloatOperand b,
                                   const TensorView& d, const GemmSettings& settings,
                                   const Epilogue& epilogue, const Options& options) {
  if (a.floats == nullptr && b.floats == nullptr) return result;
  if (result.findings.empty() || result.findings[0].id != "unexplained") return result;
  std::optional<GemmCheckResult> best;
  for (const numeric::Dialect& dialect : numeric::kDialects) {
    const QuantizedTensor left = in_dialect(a, dialect, options);
    const QuantizedTensor right = in_dialect(b, dialect, options);
    if (left.codes == a.quantized.codes && right.codes == b.quantized.codes) continue;
    GemmCheckResult other = check_gemm(left, right, d, settings, epilogue, options);
    if (other.verdict == Verdict::fault || (best && best->verdict <= other.verdict)) continue;
    const bool same_rules = left.scheme.spec().rule == a.quantized.scheme.spec().rule &&
                            right.scheme.spec().rule == b.quantized.scheme.spec().rule;
    const std::string message =
        fmt::format("The operands were quantized as dialect={} does it.", dialect.name);
    other.summary = message + " " + other.summary;
    other.findings = {
        {same_rules ? "last-bit" : "scale-rule", message,
         fmt::format("If that is meant, add dialect={} to the scheme.", dialect.name)}};
    best = std::move(other);
    if (best->verdict == Verdict::exact) break;
  }
  if (best) {
    best->verdict = Verdict::convention;
    return *best;
  }
  result.findings[0].mend =
      "The operands were quantized here, and one code that differs from the kernel's moves a whole "
      "row. Dump the kernel's codes and scales too.";
  return result;
}

}  // namespace fp4lab::checking
