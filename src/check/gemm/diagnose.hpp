// Why a product is wrong.
#pragma once

#include "check/gemm/variant.hpp"

namespace fp4lab::checking {

/// Never empty: what no fault explains is "unexplained".
std::vector<Diagnosis> diagnose_product(const Claim& claim, const Sample& sample,
                                        const BoundSurvey& survey);

}  // namespace fp4lab::checking
