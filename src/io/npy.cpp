#include "io/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "fp4lab/error.hpp"
#include "io/stored_type.hpp"
#include "io/utf8.hpp"

namespace fp4lab::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// ml_dtypes saves bfloat16 as V2, E5M2 as f1, and all its other one-byte types alike as V1.
constexpr std::array<std::pair<std::string_view, std::string_view>, 15> kTypeNames = {{
    {"f2", "F16"},
    {"f4", "F32"},
    {"f8", "F64"},
    {"V2", "BF16"},
    {"f1", "F8_E5M2"},
    {"V1", "U8"},
    {"b1", "BOOL"},
    {"i1", "I8"},
    {"i2", "I16"},
    {"i4", "I32"},
    {"i8", "I64"},
    {"u1", "U8"},
    {"u2", "U16"},
    {"u4", "U32"},
    {"u8", "U64"},
}};

struct Header {
  std::string_view descr;
  bool fortran_order = false;
  Shape shape;
};

/// Reads the little of Python's syntax that a header uses.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    while (!take("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (take("[")) throw InputError("arrays of records are not supported; save one field");
        descr = quoted();
      } else if (key == "fortran_order") {
        fortran_order = take("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape = extents();
      } else {
        fail("'descr', 'fortran_order' or 'shape'");
      }
      take(",");
    }
    if (!descr || !fortran_order || !shape) fail("all of 'descr', 'fortran_order' and 'shape'");
    return {*descr, *fortran_order, *shape};
  }

 private:
  [[noreturn]] static void fail(std::string_view expected) {
    throw InputError(fmt::format("bad .npy header: expected {}", expected));
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail(fmt::format("'{}'", token));
  }

  std::string_view quoted() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'' && !take("'")) fail("a string");
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) fail("the end of a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape extents() {
    Shape shape;
    expect("(");
    while (!take(")")) {
      std::int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc() || extent < 0) fail("a shape of whole numbers from 0 to 2^63");
      rest_.remove_prefix(end - rest_.data());
      shape.push_back(extent);
      take("L");  // Python 2 wrote its long integers so
      take(",");
    }
    return shape;
  }

  std::string_view rest_;
};

const StoredType& type_of(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [numpy_code, name] : kTypeNames) {
    if (code == numpy_code) return stored_type(name);
  }
  if (code.starts_with('c')) throw InputError("complex values are not supported");
  if (code.starts_with('O')) {
    throw InputError(
        "this holds pickled objects, as when a dict is given to np.save; save each array by "
        "itself");
  }
  throw InputError(fmt::format("the NumPy type '{}' is not supported", descr.substr(0, 40)));
}

/// The header's text; the data follows it.
std::string_view header_text(std::string_view bytes) {
  constexpr std::size_t kLengthAt = 8;
  if (bytes.size() >= kLengthAt + 4) {
    const int version = static_cast<unsigned char>(bytes[kMagic.size()]);
    if (version < 1 || version > 3) {
      throw InputError(fmt::format(".npy version {} is not supported; 1 to 3 are", version));
    }
    const std::size_t length_bytes = version == 1 ? 2 : 4;
    const std::uint64_t length = little_endian(bytes.substr(kLengthAt, length_bytes));
    const std::string_view text = bytes.substr(kLengthAt + length_bytes, length);
    if (text.size() == length) return text;
  }
  throw InputError("the file is cut short, inside its header");
}

Shape column_major_strides(const Shape& shape) {
  Shape strides;
  std::int64_t stride = 1;
  for (const std::int64_t extent : shape) {
    strides.push_back(stride);
    stride *= extent;
  }
  return strides;
}

}  // namespace

bool is_npy(std::string_view bytes) {
  return bytes.starts_with(kMagic);
}

Listing list_npy(const FileContent& file) {
  const std::string_view text = header_text(file.bytes);
  const Header header = HeaderParser(text).parse();
  const StoredType& type = type_of(header.descr);

  Placement placement = {.offset = text.data() + text.size() - file.bytes.data(),
                         .bytes = byte_count(type, header.shape),
                         .big_endian = header.descr.starts_with('>')};
  const std::int64_t present = std::ssize(file.bytes) - placement.offset;
  if (present != placement.bytes) {
    throw InputError(fmt::format(
        "{}: the shape {} in {} needs {} bytes, but {} follow the header",
        present < placement.bytes ? "the file is cut short" : "the file holds more than one array",
        shape_text(header.shape), type.name, placement.bytes, present));
  }
  if (header.fortran_order) placement.strides = column_major_strides(header.shape);

  const std::string name = valid_utf8(file.path.stem().string());
  return {
      .entries = {{{name, std::string(type.name), header.shape, file.path.string()}, placement}}};
}

}  // namespace fp4lab::io
