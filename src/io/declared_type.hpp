// What the user says of a file that does not say it itself: ReadSettings.
#pragma once

#include <string_view>

#include "io/listing.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::io {

/// The type with this name, such as "bf16", "bfloat16" or "F8_E4M3", in any letter case.
/// Throws InputError, with the choices.
const StoredType& declared_type(std::string_view name);

/// A clause to end a message with, on how values of this type could be taken as floats; or empty.
std::string hint_at_declared_type(const StoredType& type);

/// Whether integers of the type `stored` can be the bits of floats of the type `declared`.
bool can_stand_for(const StoredType& stored, const StoredType& declared);

/// Whether the options give a type and a shape, and these take exactly so many bytes.
bool fits_raw(std::int64_t bytes, const ReadSettings& options);
/// One tensor, named after the file. The options must give a type and a shape.
Listing list_raw(const FileContent& file, const ReadSettings& options);

/// Gives the type to the entries that can stand for it, and widens small floats of that type to
/// BF16. Notes the entries whose type is still in doubt. `dtype` may be empty.
void apply_declared_type(Listing& listing, std::string_view dtype);

}  // namespace fp4lab::io
