// Python's pickles, protocols 0 to 5, read as a graph of plain data. Nothing is imported or called:
// a call is only recorded, as an object that holds its callable and its arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "fp4lab/tensor.hpp"
#include "io/cursor.hpp"

namespace fp4lab::io {

/// Objects may be shared and may form cycles. Texts point into the pickle's bytes.
struct Pickled {
  enum class Kind : std::uint8_t {
    other,    // None, a float, a set, a huge integer
    integer,  // or a bool
    text,
    bytes,
    global,    // `text` is its name within `module`
    sequence,  // a list or a tuple
    dict,
    call,       // `callable`(*`arguments`), which may then be given a `state` and items
    persistent  // a reference, in `arguments`, to data outside the pickle
  };

  Kind kind = Kind::other;
  bool has_keys = false;  // so that `items` are keys and values in turn
  std::int64_t number = 0;
  std::string_view text{};
  std::string_view module{};
  std::vector<const Pickled*> items{};
  const Pickled* callable = nullptr;
  const Pickled* arguments = nullptr;
  const Pickled* state = nullptr;

  /// An object of the kind `other` stands for whatever these do not find.
  [[nodiscard]] const Pickled& item(std::size_t index) const;
  [[nodiscard]] const Pickled& argument(std::size_t index) const;
  [[nodiscard]] const Pickled& member(std::string_view key) const;
  /// Throws InputError unless it is a short sequence of integers, none negative.
  [[nodiscard]] Shape sizes() const;
};

class Pickle {
 public:
  /// Reads up to the STOP, and leaves `input` after it. Throws InputError.
  explicit Pickle(Cursor& input);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;
  ~Pickle() = default;

  [[nodiscard]] const Pickled& root() const { return *root_; }
  [[nodiscard]] const std::deque<Pickled>& objects() const { return objects_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

/// Of protocol 2 or later; earlier ones have no signature.
bool is_pickle(std::string_view bytes);

}  // namespace fp4lab::io
