#include "io/quantized_reader.hpp"

#include <fmt/format.h>

#include <cstring>

#include "io/context.hpp"
#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"
#include "scheme/spec.hpp"

namespace fp4lab {
namespace io {
namespace {

/// The shape of which the codes would be all the values, with no padding.
Shape shape_of_codes(const Entry& codes, const Scheme& scheme) {
  Shape shape = codes.shape.empty() ? Shape{1} : codes.shape;
  shape.back() = shape.back() * stored_type(codes.type).bits / storage_of(scheme, {1}).code_bits;
  if (!scheme.spec().transposed) return shape;
  return {shape.back(), value_count(Shape(shape.begin(), shape.end() - 1))};
}

QuantizedTensor describe_dump(const Entry& codes, const DumpFormat& dump) {
  if (!dump.scheme) throw InputError("the file does not say its scheme; give one (-s SCHEME)");
  return {.scheme = *dump.scheme,
          .shape = dump.shape ? *dump.shape : shape_of_codes(codes, *dump.scheme),
          .scale_layout = dump.scale_layout.value_or(ScaleLayout::linear)};
}

void check_agreement(const QuantizedTensor& record, const DumpFormat& dump) {
  const auto check = [](const char* what, std::string_view stored, std::string_view given) {
    if (stored == given) return;
    throw InputError(fmt::format("the file says that its {} is {}, not {}", what, stored, given));
  };
  if (dump.scheme) check("scheme", record.scheme.name(), dump.scheme->name());
  if (dump.shape) check("shape", shape_text(record.shape), shape_text(*dump.shape));
  if (dump.scale_layout) {
    check("scale layout", layout_name(record.scale_layout), layout_name(*dump.scale_layout));
  }
}

/// Finds the parts of one tensor, and words what is wrong with them.
struct PartChecker {
  const Checkpoint& checkpoint;
  const std::string& name;
  const QuantizedTensor& tensor;
  bool is_dump;

  [[nodiscard]] const Entry& required(const char* suffix) const {
    if (checkpoint.contains(name + suffix)) return checkpoint.entry(name + suffix);
    throw InputError(fmt::format("the entry '{}{}' is missing", name, suffix));
  }

  void expect(bool fits, const Entry& entry, const std::string& wanted) const {
    if (fits) return;
    throw InputError(fmt::format(
        "'{}' is {} {}, but {} values in {} need {}{}", entry.name, shape_text(entry.shape),
        entry.type, shape_text(tensor.shape), tensor.scheme.name(), wanted,
        is_dump ? "; check the scheme, the scale layout and the shape" : ""));
  }
};

void check_scales(const PartChecker& parts, const Storage& storage) {
  const Entry& scales = parts.required(kScalesSuffix);
  const StoredType& type = stored_type(scales.type);
  const bool bytes = storage.scale_bits == 8;
  const bool fits = (bytes ? type.bits == 8 : type.dtype == DType::f32) &&
                    byte_count(scales) == storage.scale_bytes;
  if (parts.tensor.scale_layout != ScaleLayout::linear) {
    parts.expect(fits, scales,
                 fmt::format("{} bytes in the {} layout", storage.scale_bytes,
                             layout_name(parts.tensor.scale_layout)));
    return;
  }
  // A transposed grid has the right size too, and would decode to nonsense.
  const bool crossed = scales.shape == Shape{storage.scale_cols, storage.scale_rows} &&
                       storage.scale_rows != storage.scale_cols && storage.scale_rows > 1 &&
                       storage.scale_cols > 1;
  parts.expect(
      fits && !crossed, scales,
      fmt::format("{}x{} {}", storage.scale_rows, storage.scale_cols, bytes ? "U8" : "F32"));
}

void check_parts(const PartChecker& parts) {
  const QuantizedTensor& tensor = parts.tensor;
  const Storage storage = storage_of(tensor.scheme, tensor.shape, tensor.scale_layout);
  const Entry& codes = parts.required(kCodesSuffix);
  parts.expect(byte_count(codes) == storage.rows * storage.code_row_bytes, codes,
               fmt::format("{}x{} U8", storage.rows, storage.code_row_bytes));
  if (storage.scale_bits != 0) check_scales(parts, storage);

  for (const SecondLevelPart& part : kSecondLevelParts) {
    const bool is_tensor_scale = part.values == &QuantizedTensor::tensor_scale;
    const bool present = parts.checkpoint.contains(parts.name + part.suffix);
    if (!scheme_has_part(tensor.scheme, part)) {
      // Ignoring a dump's tensor scale would silently give values of the wrong size.
      if (present && is_tensor_scale && parts.is_dump) {
        parts.expect(false, parts.required(part.suffix), "no tensor scale");
      }
    } else if (present || (is_tensor_scale && !parts.is_dump)) {
      const Entry& entry = parts.required(part.suffix);
      parts.expect(
          stored_type(entry.type).dtype && value_count(entry.shape) == storage.tensor_scales, entry,
          fmt::format("{} F32", storage.tensor_scales));
    }
  }
}

Buffer<std::uint8_t> read_bytes(const Checkpoint& checkpoint, const std::string& name) {
  const StoredTensor stored = checkpoint.read(name);
  if (!stored.strides().empty()) {
    throw InputError(tensor_context(checkpoint.entry(name).file, name) +
                     " is in column-major order; codes and scales must be row-major");
  }
  Buffer<std::uint8_t> bytes(stored.bytes().size());
  if (!bytes.empty()) std::memcpy(bytes.data(), stored.bytes().data(), bytes.size());
  return bytes;
}

std::vector<float> read_floats(const Checkpoint& checkpoint, const std::string& name) {
  const StoredTensor stored = checkpoint.read(name);
  const TensorView view = stored.view();
  std::vector<float> values(view.size());
  for (std::int64_t i = 0; i < view.size(); ++i) {
    values[i] = view.at(i / view.cols(), i % view.cols());
  }
  return values;
}

}  // namespace

QuantizedTensor describe_quantized(const Checkpoint& checkpoint, const std::string& name,
                                   const DumpFormat& dump) {
  check_format_version(checkpoint);
  const Entry& codes = checkpoint.entry(name + kCodesSuffix);
  const std::optional<QuantizedTensor> record = read_record(checkpoint, name);
  return with_context(tensor_context(codes.file, name), [&] {
    if (record) check_agreement(*record, dump);
    QuantizedTensor tensor = record ? *record : describe_dump(codes, dump);
    check_parts({checkpoint, name, tensor, !record});
    return tensor;
  });
}

}  // namespace io

QuantizedTensor load_quantized(const Checkpoint& checkpoint, std::string_view name,
                               const DumpFormat& dump) {
  const std::string base(name);
  QuantizedTensor tensor = io::describe_quantized(checkpoint, base, dump);
  tensor.codes = io::read_bytes(checkpoint, base + io::kCodesSuffix);
  if (tensor.scheme.spec().scale) {
    tensor.scales = io::read_bytes(checkpoint, base + io::kScalesSuffix);
  }
  for (const io::SecondLevelPart& part : io::kSecondLevelParts) {
    if (io::scheme_has_part(tensor.scheme, part) && checkpoint.contains(base + part.suffix)) {
      tensor.*part.values = io::read_floats(checkpoint, base + part.suffix);
    }
  }
  return tensor;
}

}  // namespace fp4lab
