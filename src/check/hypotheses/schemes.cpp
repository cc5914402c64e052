// A sound quantization, under another scheme.
#include <fmt/format.h>

#include "check/hypothesis.hpp"
#include "scheme/catalog.hpp"
#include "scheme/values.hpp"

namespace fp4lab::checking {
namespace {

Hypothesis scheme_change(Slot slot, Reach reach, std::function<bool(Theory&)> apply,
                         const std::string& id, const std::string& clause) {
  const auto diagnose = [=](const Evidence& evidence) {
    const std::string& name = evidence.with.theory.scheme.name();
    return std::vector<Diagnosis>{
        {id, clause, fmt::format("If that is meant, the scheme is '{}'.", name)}};
  };
  return {slot, reach, std::move(apply), diagnose, true};
}

template <class Value>
auto keyed(Value SchemeSpec::*field, std::string_view text) {
  return [field, value = detail::read_field(field, text)](Theory& theory) {
    return change_key(theory, field, value);
  };
}

Hypothesis other_format(std::string_view name, bool identifies) {
  const auto apply = [other = Scheme(name), identifies](Theory& theory) {
    const detail::SchemeSpec& spec = theory.scheme.spec();
    const bool same_formats =
        spec.element == other.spec().element && spec.scale == other.spec().scale;
    if (identifies ? other == theory.scheme : same_formats) return false;
    const detail::SchemeDraft own = draft_of(theory.scheme);
    detail::SchemeDraft draft = draft_of(other);
    for (const detail::Field field :
         std::initializer_list<detail::Field>{&SchemeSpec::transposed, &SchemeSpec::rht,
                                              &SchemeSpec::signs, &SchemeSpec::rounding}) {
      if (own.has(field)) draft.copy(field, own.values);
    }
    theory.scheme = Scheme(draft);
    return true;
  };
  return scheme_change(Slot::format, Reach::all, apply, "wrong-format",
                       fmt::format("the format is {}", name));
}

Hypothesis other_element(std::string_view element) {
  const auto apply = [format = detail::read_element(element)](Theory& theory) {
    return numeric::total_bits(theory.scheme.spec().element) == 8 &&
           change_key(theory, &SchemeSpec::element, format);
  };
  return scheme_change(Slot::format, Reach::all, apply, "wrong-format",
                       fmt::format("the elements are {}", element));
}

bool turn_axis(Theory& theory) {
  return change_key(theory, &SchemeSpec::transposed, !theory.scheme.spec().transposed);
}

bool turn_blocks(Theory& theory) {
  const detail::BlockShape block = theory.scheme.spec().block;
  constexpr Index kWholeColumn = Index{1} << 30;
  if (block.rows == block.cols) return false;
  const Index rows = block.cols == detail::kWhole ? kWholeColumn : block.cols;
  return change_key(theory, &SchemeSpec::block, {rows, block.rows});
}

Hypothesis other_transform(std::string_view size, std::string_view signs) {
  const auto apply = [rht = detail::read_rht(size),
                      pattern = detail::read_signs(signs)](Theory& theory) {
    return adopt(
        theory,
        draft_of(theory.scheme).set(&SchemeSpec::signs, pattern).set(&SchemeSpec::rht, rht));
  };
  const auto diagnose = [=](const Evidence& evidence) {
    const std::string mend = fmt::format(
        "Both operands of a product need the same transform. If this is meant, the "
        "scheme is '{}'.",
        evidence.with.theory.scheme.name());
    if (size == "off") {
      return std::vector<Diagnosis>{{"one-sided-rht", "the Hadamard transform was left out", mend}};
    }
    return std::vector<Diagnosis>{
        {"one-sided-rht",
         fmt::format("the values went through the Hadamard transform rht={},signs={}", size, signs),
         mend}};
  };
  return {Slot::transform, Reach::all_and_costly, apply, diagnose, true};
}

}  // namespace

void add_scheme_hypotheses(Subject& subject, Hypotheses& hypotheses) {
  hypotheses.push_back(scheme_change(Slot::axis, Reach::all, turn_axis, "wrong-axis",
                                     "the transpose was quantized"));
  hypotheses.push_back(scheme_change(Slot::blocks, Reach::all, turn_blocks, "wrong-axis",
                                     "the blocks run along the other axis"));
  if (subject.settings().scheme) {
    hypotheses.insert(hypotheses.end(), {other_element("e4m3"), other_element("e5m2")});
  }
  for (const detail::Preset& preset : detail::presets()) {
    if (preset.scale) hypotheses.push_back(other_format(preset.name, !subject.settings().scheme));
  }
  for (const std::string_view name : {"fp8:block=row", "fp8:block=128", "fp8:block=128x128",
                                      "mxfp4:block=16", "nvfp4:global=none"}) {
    hypotheses.push_back(other_format(name, !subject.settings().scheme));
  }
  for (const std::string_view block :
       {"tensor", "row", "16", "32", "64", "128", "256", "16x16", "32x32", "128x128"}) {
    hypotheses.push_back(scheme_change(Slot::blocks, Reach::all, keyed(&SchemeSpec::block, block),
                                       "config",
                                       fmt::format("the blocks are those of block={}", block)));
  }
  for (const std::string_view global : {"row", "tensor"}) {
    const bool fits = (global == "row") == (subject.dump().tensor_scale.size() > 1);
    if (!fits || subject.dump().tensor_scale.empty()) continue;
    hypotheses.push_back(scheme_change(Slot::blocks, Reach::all, keyed(&SchemeSpec::global, global),
                                       "config",
                                       fmt::format("each {} has a second-level scale", global)));
  }
  hypotheses.push_back(other_transform("off", "none"));
  // A transform spreads the rounding of 16-bit values so far that fine elements fit anything.
  if (subject.dump().values && dtype_bytes(subject.dump().values->dtype()) == 2) return;
  hypotheses.insert(hypotheses.end(), {other_transform("16", "te"), other_transform("16", "none"),
                                       other_transform("32", "none")});
}

}  // namespace fp4lab::checking
