// What torch.save writes: a pickle whose tensors point into storages that are kept beside it, as
// the members of a zip archive or, before PyTorch 1.6, one after another.
#pragma once

#include "io/listing.hpp"
#include "io/zip.hpp"

namespace fp4lab::io {

bool is_torch_archive(const std::vector<ZipMember>& members);
Listing list_torch_archive(const FileContent& file, const std::vector<ZipMember>& members);

bool is_legacy_torch(std::string_view bytes);
Listing list_legacy_torch(const FileContent& file);

/// Whether a plain pickle names NumPy or PyTorch near its start.
bool holds_pickled_arrays(std::string_view bytes);
/// NumPy's and JAX's arrays, and tensors that pickle.dump wrote.
Listing list_pickle(const FileContent& file);

}  // namespace fp4lab::io
