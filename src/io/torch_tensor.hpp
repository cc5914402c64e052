// One tensor of a PyTorch pickle: its type, and its place in its storage.
#pragma once

#include "io/listing.hpp"
#include "io/pickle.hpp"

namespace fp4lab::io {

struct TorchTensor {
  /// (storage, offset, shape, strides, requires_grad, hooks, [dtype], [flags])
  const Pickled& arguments;
  /// The persistent reference ("storage", class, key, device, count, [view]).
  const Pickled& reference;
  bool big_endian = false;
};

/// Throws InputError for a class of storage that is not known.
std::int64_t storage_item_bytes(const Pickled& reference);

/// Gives `entry` its type and shape. Throws UnusableArray for a type that cannot be listed.
void add_torch_tensor(Listing& listing, Entry entry, const TorchTensor& tensor,
                      const Backing& storage);

}  // namespace fp4lab::io
