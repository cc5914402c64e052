#include "io/stored_type.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "fp4lab/error.hpp"
#include "io/gguf_types.hpp"
#include "io/limits.hpp"

namespace fp4lab::io {
namespace {

constexpr std::array kTypes = {
    StoredType{"F32", 32, TypeKind::floating, DType::f32},
    StoredType{"BF16", 16, TypeKind::floating, DType::bf16},
    StoredType{"F16", 16, TypeKind::floating, DType::f16},
    StoredType{"F64", 64, TypeKind::floating, DType::f64},
    StoredType{"F8_E4M3", 8, TypeKind::small_float},
    StoredType{"F8_E5M2", 8, TypeKind::small_float},
    StoredType{"F8_E8M0", 8, TypeKind::small_float},
    StoredType{"F8_E4M3FNUZ", 8, TypeKind::small_float},
    StoredType{"F8_E5M2FNUZ", 8, TypeKind::small_float},
    StoredType{"F6_E2M3", 6, TypeKind::small_float},
    StoredType{"F6_E3M2", 6, TypeKind::small_float},
    StoredType{"F4", 4, TypeKind::small_float},
    StoredType{"I8", 8, TypeKind::signed_integer},
    StoredType{"I16", 16, TypeKind::signed_integer},
    StoredType{"I32", 32, TypeKind::signed_integer},
    StoredType{"I64", 64, TypeKind::signed_integer},
    StoredType{"U8", 8, TypeKind::unsigned_integer},
    StoredType{"U16", 16, TypeKind::unsigned_integer},
    StoredType{"U32", 32, TypeKind::unsigned_integer},
    StoredType{"U64", 64, TypeKind::unsigned_integer},
    StoredType{"BOOL", 8, TypeKind::boolean},
    StoredType{"C64", 64, TypeKind::complex},
};

}  // namespace

const StoredType& stored_type(std::string_view name) {
  for (const StoredType& type : kTypes) {
    if (type.name == name) return type;
  }
  if (const StoredType* type = find_block_type(name)) return *type;
  throw InputError(fmt::format("unknown type '{}'", name.substr(0, 40)));
}

std::int64_t value_count(const Shape& shape) {
  if (shape.size() > kMaxDimensions) {
    throw InputError(
        fmt::format("the shape has {} dimensions; the limit is {}", shape.size(), kMaxDimensions));
  }
  // A zero must not hide an overflow among the other extents, since rows are still counted.
  std::int64_t product = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || extent > kMaxValues / product) {
      throw InputError(fmt::format("the shape {} is impossibly large", shape_text(shape)));
    }
    product *= std::max<std::int64_t>(extent, 1);
  }
  return std::find(shape.begin(), shape.end(), 0) == shape.end() ? product : 0;
}

std::int64_t byte_count(const StoredType& type, const Shape& shape) {
  if ((shape.empty() ? 1 : shape.back()) % type.block_values != 0) {
    throw InputError(fmt::format("the rows of the shape {} are not whole {} blocks of {} values",
                                 shape_text(shape), type.name, type.block_values));
  }
  return (value_count(shape) / type.block_values * type.bits + 7) / 8;
}

std::int64_t byte_count(const Entry& entry) {
  return byte_count(stored_type(entry.type), entry.shape);
}

std::string shape_text(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

}  // namespace fp4lab::io
