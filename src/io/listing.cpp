#include "io/listing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "io/context.hpp"
#include "io/limits.hpp"
#include "io/quantized_format.hpp"
#include "io/utf8.hpp"

namespace fp4lab::io {

std::string name_of(const FileContent& file) {
  return valid_utf8(file.path.stem().string());
}

void append(Listing& whole, Listing part) {
  std::move(part.entries.begin(), part.entries.end(), std::back_inserter(whole.entries));
  std::move(part.notes.begin(), part.notes.end(), std::back_inserter(whole.notes));
  whole.metadata.merge(part.metadata);
  // The first value of a key is kept, but a later format must not hide behind this one.
  const auto version = part.metadata.find(kVersionKey);
  if (version != part.metadata.end() && version->second != std::to_string(kFormatVersion)) {
    whole.metadata[kVersionKey] = version->second;
  }
}

void add_or_skip(Listing& listing, const std::string& name, const std::function<void()>& add) {
  with_context(tensor_context(name), [&] {
    try {
      add();
    } catch (const UnusableArray& error) {
      listing.notes.push_back(fmt::format("skipped '{}': {}", name, error.what()));
    }
  });
}

void require_tensor_count(std::size_t count) {
  if (count <= kMaxTensors) return;
  throw InputError(fmt::format("there are more than {} tensors, which is the limit", kMaxTensors));
}

}  // namespace fp4lab::io
