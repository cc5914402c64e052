// Why a product is wrong.
#pragma once

#include "check/gemm/variant.hpp"

namespace fp4lab::checking {

/// Never empty: what no fault explains is "unexplained".
std::vector<Diagnosis> diagnose_product(const Claim& claim, const Sample& sample,
                                        const BoundSurvey& survey);

/// A known fault that takes most of the errors away, however small they are; or else an offset or
/// a gain along rows or columns.
std::optional<Diagnosis> find_systematic_error(const Claim& claim, const Sample& sample,
                                               const BoundSurvey& survey);

}  // namespace fp4lab::checking
