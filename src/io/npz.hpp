// NumPy's .npz: a zip archive of .npy files.
#pragma once

#include "io/listing.hpp"
#include "io/zip.hpp"

namespace fp4lab::io {

/// Arrays of text, objects and the like are skipped with a note, unless there are no others.
Listing list_npz(const FileContent& file, const std::vector<ZipMember>& members);

}  // namespace fp4lab::io
