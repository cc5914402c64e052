#pragma once

#include <vector>

#include "faulty/quantizer.hpp"

namespace fp4lab::test {

using Targets = std::vector<Target>;

inline const Targets kAll{kNvfp4, kMxfp4, kMxfp8, kFp8};
inline const Targets kByteScales{kNvfp4, kMxfp4, kMxfp8};
inline const Targets kTensorScaled{kNvfp4, kFp8};

}  // namespace fp4lab::test
