#pragma once

#include <string>

#include "fp4lab/quantized.hpp"
#include "io/safetensors_writer.hpp"

namespace fp4lab::io {

/// Adds the entries and the metadata that quantizing will give. `tensor` needs no values yet.
/// `block_axis` is as in `record_text`. Throws InputError as `storage_of` does.
void plan_quantized(FilePlan& plan, const std::string& name, const QuantizedTensor& tensor,
                    std::optional<int> block_axis = {});

void write_quantized(SafetensorsWriter& writer, const std::string& name,
                     const QuantizedTensor& tensor);

}  // namespace fp4lab::io
