#pragma once

#include <span>

#include "io/packed/reader.hpp"

namespace fp4lab::detail {

/// Decodes rows of one matrix on the calling thread. `values` must have exactly their size.
void decode_rows(const io::PackedReader& reader, io::RowRange rows, std::span<float> values);

}  // namespace fp4lab::detail
