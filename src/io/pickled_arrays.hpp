// A NumPy or JAX array within a pickle.
#pragma once

#include "io/listing.hpp"
#include "io/pickle.hpp"

namespace fp4lab::io {

/// The pickle must lie within `file`. Throws UnusableArray if the array does not hold numbers.
void add_pickled_array(Listing& listing, Entry entry, const Pickled& object, std::string_view file);

}  // namespace fp4lab::io
