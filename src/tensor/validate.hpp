#pragma once

#include "fp4lab/quantized.hpp"

namespace fp4lab::detail {

/// The tensor's storage. Throws InputError, with both sizes, if a part has another size.
Storage checked_storage(const QuantizedTensor& tensor);

}  // namespace fp4lab::detail
