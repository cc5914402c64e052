#include "io/pickled_arrays.hpp"

#include <algorithm>

#include "io/npy.hpp"

namespace fp4lab::io {
namespace {

using Kind = Pickled::Kind;

bool is_continuation(char byte) {
  return (byte & 0xC0) == 0x80;
}

/// Protocol 2 has no bytes, so each is written as the character of that number, in UTF-8.
Buffer<std::byte> narrow_characters(std::span<const std::byte> text) {
  Buffer<std::byte> bytes;
  bytes.reserve(text.size());
  for (const std::byte byte : text) {
    if (!is_continuation(static_cast<char>(byte))) {
      bytes.push_back(byte);
    } else if (!bytes.empty()) {
      bytes.back() = bytes.back() << 6 | (byte & std::byte{0x3F});
    }
  }
  return bytes;
}

Backing storage_of_data(const Pickled& data, std::string_view file) {
  if (data.kind == Kind::bytes || data.kind == Kind::text) return storage_in(file, data.text);
  if (data.kind == Kind::call && data.callable->text == "bytes") return {};  // of an empty array
  const Pickled& text = data.argument(0);
  if (data.kind != Kind::call || data.callable->text != "encode" || text.kind != Kind::text) {
    throw UnusableArray("the array does not hold plain numbers");
  }
  Backing storage = storage_in(file, text.text);
  storage.size -= std::ranges::count_if(text.text, is_continuation);
  storage.unpack = narrow_characters;
  return storage;
}

/// dtype("f4") with the state (3, "<", ...), or dtype(ml_dtypes.bfloat16).
std::string descr_of(const Pickled& dtype) {
  const Pickled& type = dtype.argument(0);
  const std::string order(dtype.state != nullptr ? dtype.state->item(1).text.substr(0, 1) : "");
  if (type.module.starts_with("ml_dtypes") && type.text != "bfloat16") {
    return type.text.starts_with("complex") || type.text.starts_with("bcomplex") ? "c" : "V1";
  }
  return order + std::string(type.text.substr(0, 40));
}

}  // namespace

void add_pickled_array(Listing& listing, Entry entry, const Pickled& object,
                       std::string_view file) {
  // JAX wraps NumPy's function, its arguments and the array's state in a call of its own.
  const bool is_wrapped = object.callable->text == "_reconstruct_array";
  const std::string_view maker = (is_wrapped ? object.argument(0) : *object.callable).text;
  const Pickled& arguments = is_wrapped ? object.argument(1) : *object.arguments;
  const Pickled* state = is_wrapped ? &object.argument(2) : object.state;
  if (maker == "_frombuffer") {  // (data, dtype, shape, order)
    const std::string_view order = arguments.item(3).text;
    if (order != "C" && order != "F") {
      throw UnusableArray("the array's axes are permuted; save np.ascontiguousarray of it");
    }
    add_array(listing, std::move(entry),
              {descr_of(arguments.item(1)), order == "F", arguments.item(2).sizes()},
              storage_of_data(arguments.item(0), file));
  } else if (state != nullptr && state->items.size() == 5) {  // (1, shape, dtype, fortran, data)
    add_array(listing, std::move(entry),
              {descr_of(state->item(2)), state->item(3).number != 0, state->item(1).sizes()},
              storage_of_data(state->item(4), file));
  } else {
    throw UnusableArray("this kind of NumPy array is not read");
  }
}

}  // namespace fp4lab::io
