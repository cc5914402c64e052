// NumPy's .npy: a magic string, a Python dict as text, and an array.
#pragma once

#include <string>
#include <string_view>

#include "io/listing.hpp"

namespace fp4lab::io {

struct NumpyArray {
  std::string descr;  // as "<f4"
  bool fortran_order = false;
  Shape shape{};
  std::int64_t data_offset = 0;
};

bool is_npy(std::string_view bytes);
/// The entry is named after the file, without its extension.
Listing list_npy(const FileContent& file);

/// `bytes` need not go beyond the header.
NumpyArray read_npy_header(std::string_view bytes);
std::int64_t data_bytes(const NumpyArray& array);
/// Gives `entry` its type and shape. The data must end where the storage does.
void add_array(Listing& listing, Entry entry, const NumpyArray& array, const Backing& storage);

}  // namespace fp4lab::io
