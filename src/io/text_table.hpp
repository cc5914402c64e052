// A table of numbers as text: what np.savetxt, pandas, printf and spreadsheets write.
#pragma once

#include <optional>
#include <string_view>

#include "io/listing.hpp"

namespace fp4lab::io {

/// Whether the start has no control characters.
bool is_text(std::string_view bytes);
/// Whether it is text whose rows of numbers begin near its start.
bool is_table(std::string_view bytes);
/// Whether those rows also go on to its end, as in no log, program or JSON file.
bool is_only_a_table(std::string_view bytes);

/// One F64 tensor, named after the file. One row or one column is a vector, unless `shape` says
/// otherwise. Throws InputError, naming the line.
Listing list_table(const FileContent& file, const std::optional<Shape>& shape = {});

}  // namespace fp4lab::io
