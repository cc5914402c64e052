
#include <fmt/format.h>

#include <algorithm>

#include "io/context.hpp"
#include "io/numbers.hpp"
#include "io/placement.hpp"
#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"
#include "scheme/catalog.hpp"
#include "scheme/extended.hpp"
#include "scheme/keys.hpp"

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

QuantizedTensor describe_dump(const Entry& codes, const LoadSettings& dump) {
  if (!dump.scheme)
    throw InputError("the file does not say its scheme; give one (`scheme=SCHEME`)");
  return {.scheme = *dump.scheme,
          .shape = dump.shape ? *dump.shape : shape_of_codes(codes, *dump.scheme),
          .scale_layout = dump.scale_layout.value_or(ScaleLayout::linear)};
}

void check_agreement(const QuantizedTensor& record, const LoadSettings& dump) {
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

/// An entry of plain bytes may hold any format, but a small float type names its own.
void check_named_format(const PartChecker& parts, const Entry& entry,
                        const numeric::Format& format) {
  if (stored_type(entry.type).kind != TypeKind::small_float) return;
  const std::string name = detail::format_name(format);
  const std::string type = detail::normalized(entry.type == "F4" ? "F4_E2M1" : entry.type);
  parts.expect(type.substr(type.find('_') + 1) == name, entry, name + " codes");
}

/// Whether the axes can be those of the grid: flat, or with its columns last.
bool is_shaped_like(const Shape& shape, const Storage& storage) {
  const auto long_axes = std::ranges::count_if(shape, [](std::int64_t size) { return size != 1; });
  if (long_axes <= 1 || storage.scale_rows <= 1 || storage.scale_cols <= 1) return true;
  return *std::find_if(shape.rbegin(), shape.rend(), [](std::int64_t size) { return size != 1; }) ==
         storage.scale_cols;
}

void check_scales(const PartChecker& parts, const Storage& storage) {
  const Entry& scales = parts.required(kScalesSuffix);
  check_named_format(parts, scales, *parts.tensor.scheme.spec().scale);
  const StoredType& type = stored_type(scales.type);
  if (detail::has_long_records(parts.tensor.scheme.spec())) {
    const Shape shape = {storage.scale_rows, storage.scale_cols, storage.scale_bits / 8};
    parts.expect(scales.type == "U8" && scales.shape == shape, scales, shape_text(shape) + " U8");
    return;
  }
  const bool bytes = storage.scale_bits == 8;
  const bool fits = (bytes ? type.bits == 8 : type.dtype == DType::f32) &&
                    byte_count(scales) == storage.scale_bytes;
  if (parts.tensor.scale_layout != ScaleLayout::linear) {
    parts.expect(fits, scales,
                 fmt::format("{} bytes in the {} layout", storage.scale_bytes,
                             layout_name(parts.tensor.scale_layout)));
    return;
  }
  // Another grid of the same size, such as the transposed one, would decode to nonsense.
  parts.expect(
      fits && is_shaped_like(scales.shape, storage), scales,
      fmt::format("{}x{} {}", storage.scale_rows, storage.scale_cols, bytes ? "U8" : "F32"));
}

/// Ignoring a dump's scales would silently give values of the wrong size.
void check_no_scale_ignored(const PartChecker& parts) {
  const Scheme& scheme = parts.tensor.scheme;
  if (!scheme.spec().scale && parts.checkpoint.contains(parts.name + kScalesSuffix)) {
    parts.expect(false, parts.required(kScalesSuffix), "no block scales");
  }
  const TensorScalePart* ignored = nullptr;
  for (const TensorScalePart& part : kTensorScaleParts) {
    if (!parts.checkpoint.contains(parts.name + part.suffix)) continue;
    if (scheme_has_part(scheme, part)) return;
    // A kernel may well dump the maximum beside a scheme that has no tensor scale.
    const bool harmless =
        part.values == &QuantizedTensor::amax && storage_of(scheme, {1}).tensor_scales == 0;
    if (ignored == nullptr && !harmless) ignored = &part;
  }
  if (ignored == nullptr) return;
  parts.expect(false, parts.required(ignored->suffix),
               storage_of(scheme, {1}).tensor_scales == 0
                   ? "no tensor scale"
                   : "a .tensor_scale (dialect=te reads .amax; compressed-tensors and vllm read "
                     ".global_scale)");
}

void check_parts(const PartChecker& parts) {
  const QuantizedTensor& tensor = parts.tensor;
  const Storage storage = storage_of(tensor.scheme, tensor.shape, tensor.scale_layout);
  const Entry& codes = parts.required(kCodesSuffix);
  parts.expect(byte_count(codes) == storage.rows * storage.code_row_bytes, codes,
               fmt::format("{}x{} U8", storage.rows, storage.code_row_bytes));
  check_named_format(parts, codes, tensor.scheme.spec().element);
  if (storage.scale_bits != 0) check_scales(parts, storage);
  if (parts.is_dump) check_no_scale_ignored(parts);

  for (const TensorScalePart& part : kTensorScaleParts) {
    const bool is_tensor_scale = part.values == &QuantizedTensor::tensor_scale;
    const bool present = parts.checkpoint.contains(parts.name + part.suffix);
    if (scheme_has_part(tensor.scheme, part) && (present || (is_tensor_scale && !parts.is_dump))) {
      const Entry& entry = parts.required(part.suffix);
      parts.expect(
          stored_type(entry.type).dtype && value_count(entry.shape) == storage.tensor_scales, entry,
          fmt::format("{} F32", storage.tensor_scales));
    }
  }
}

bool is_one_value(const Entry& entry) {
  return std::ranges::all_of(entry.shape, [](std::int64_t size) { return size == 1; });
}

std::string owner_of(const Entry& entry) {
  return entry.name.substr(0, entry.name.rfind('.'));
}

/// Whether one of StrayScales may be the tensor scale of `name`, under a name that is not ours.
bool may_be_tensor_scale(const Checkpoint& checkpoint, const std::string& name,
                         const Entry& entry) {
  if (owner_of(entry) == name) return entry.name != name + kScalesSuffix;
  return !checkpoint.contains(owner_of(entry) + kCodesSuffix);
}

/// Without padding, scales in the 128x4 order are as many as linear ones, and kernels leave them
/// flat.
void check_layout_is_plain(const Entry& scales, const QuantizedTensor& tensor) {
  const Storage linear = storage_of(tensor.scheme, tensor.shape);
  if (scales.shape.size() != 1 || linear.scale_bits != 8 || linear.scale_bytes == 0) return;
  const Storage swizzled = storage_of(tensor.scheme, tensor.shape, ScaleLayout::swizzled_128x4);
  if (swizzled.scale_bytes != linear.scale_bytes) return;
  throw InputError(
      fmt::format("'{}' is flat, and fits both the linear and the 128x4 order; state its scale "
                  "layout (`scale_layout`)",
                  scales.name));
}

/// Bits above a narrow element's mean that the codes are of a wider one.
void check_code_width(const QuantizedView& tensor) {
  const numeric::Format& element = tensor.scheme.spec().element;
  const int bits = numeric::total_bits(element);
  const std::int64_t room = storage_of(tensor.scheme, {1}).code_bits;
  if (bits == room) return;
  const unsigned allowed = ((1U << bits) - 1) * (room == 4 ? 0x11 : 1);
  if (std::ranges::all_of(tensor.codes, [&](std::uint8_t byte) { return (byte & ~allowed) == 0; }))
    return;
  throw InputError(fmt::format("some codes have more than the {} bits of {}; check the scheme",
                               bits, detail::format_name(element)));
}

}  // namespace

bool lacks_tensor_scale(const Checkpoint& checkpoint, const std::string& name,
                        const Scheme& scheme) {
  return storage_of(scheme, {1}).tensor_scales > 0 &&
         std::ranges::none_of(kTensorScaleParts, [&](const TensorScalePart& part) {
           return checkpoint.contains(name + part.suffix);
         });
}

StrayScales::StrayScales(const Checkpoint& checkpoint) {
  constexpr std::array<std::string_view, 5> kPartsOfProduct = {"a", "b", "c", "d", "bias"};
  for (const Entry& entry : checkpoint.entries()) {
    const bool is_named = entry.name.find("scale") != std::string::npos ||
                          entry.name.find("amax") != std::string::npos;
    if (!(is_named || is_one_value(entry)) || !stored_type(entry.type).dtype ||
        checkpoint.contains(entry.name + kCodesSuffix) ||
        std::ranges::count(kPartsOfProduct, entry.name) > 0)
      continue;
    by_name.emplace(entry.name, &entry);
    if (is_one_value(entry) && !checkpoint.contains(owner_of(entry) + kCodesSuffix))
      unowned.push_back(&entry);
  }
}

void check_no_stray_scale(const Checkpoint& checkpoint, const std::string& name) {
  const StrayScales& strays = StrayScales::of(checkpoint);
  const auto fits = [&](const Entry* entry) {
    return may_be_tensor_scale(checkpoint, name, *entry);
  };
  const auto unowned = std::ranges::find_if(strays.unowned, fits);
  const Entry* first = unowned != strays.unowned.end() ? *unowned : nullptr;
  for (auto at = strays.by_name.lower_bound(name);
       at != strays.by_name.end() && at->first.starts_with(name); ++at) {
    if (fits(at->second) && (first == nullptr || at->second < first)) first = at->second;
  }
  if (first == nullptr) return;
  throw InputError(fmt::format(
      "there is no '{0}.tensor_scale', but '{1}' looks like one; name a multiplier "
      "'{0}.tensor_scale' and a divisor '{0}.global_scale', or state the tensor scale, or add "
      "global=none to the scheme",
      name, first->name));
}

QuantizedTensor describe_quantized(const Checkpoint& checkpoint, const std::string& name,
                                   const LoadSettings& dump) {
  check_format_version(checkpoint);
  const Entry& codes = checkpoint.entry(name + kCodesSuffix);
  const std::optional<QuantizedTensor> record = read_record(checkpoint, name);
  return with_context(tensor_context(codes.file, name), [&] {
    if (record) check_agreement(*record, dump);
    QuantizedTensor tensor = record ? *record : describe_dump(codes, dump);
    check_parts({checkpoint, name, tensor, !record});
    if (record) return tensor;
    if (!dump.scale_layout && tensor.scheme.spec().scale) {
      check_layout_is_plain(checkpoint.entry(name + kScalesSuffix), tensor);
    }
    if (!lacks_tensor_scale(checkpoint, name, tensor.scheme)) return tensor;
    if (dump.tensor_scale) {
      tensor.tensor_scale.assign(storage_of(tensor.scheme, tensor.shape).tensor_scales,
                                 *dump.tensor_scale);
    } else {
      check_no_stray_scale(checkpoint, name);
    }
    return tensor;
  });
}

void MappedQuantized::Part::read(const Checkpoint& checkpoint, const std::string& name) {
  const StoredTensor& part = stored.emplace(checkpoint.read(name));
  if (part.strides().empty()) return;
  const Entry& entry = checkpoint.entry(name);
  gathered = gather(part.bytes(), stored_type(entry.type).bits / 8, entry.shape, part.strides());
}

std::span<std::uint8_t> MappedQuantized::Part::bytes() const {
  if (!stored) return {};
  const std::span<const std::byte> all = stored->strides().empty() ? stored->bytes() : gathered;
  // One type of view serves for reading and for writing.
  return {reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(all.data())), all.size()};
}

MappedQuantized::MappedQuantized(const Checkpoint& checkpoint, const std::string& name,
                                 QuantizedTensor described)
    : tensor_(std::move(described)) {
  codes_.read(checkpoint, name + kCodesSuffix);
  with_context(tensor_context(checkpoint.entry(name + kCodesSuffix).file, name),
               [&] { check_code_width(view()); });
  if (tensor_.scheme.spec().scale) scales_.read(checkpoint, name + kScalesSuffix);
  for (const TensorScalePart& part : kTensorScaleParts) {
    if (scheme_has_part(tensor_.scheme, part) && checkpoint.contains(name + part.suffix))
      tensor_.*part.values = read_floats(checkpoint, name + part.suffix);
  }
}

QuantizedView MappedQuantized::view() const {
  QuantizedView result = tensor_.view();
  result.codes = codes_.bytes();
  result.scales = scales_.bytes();
  return result;
}

QuantizedTensor MappedQuantized::copy() const {
  const auto copied = [](std::span<const std::uint8_t> bytes) {
    Buffer<std::uint8_t> result(bytes.size());
    std::ranges::copy(bytes, result.begin());
    return result;
  };
  QuantizedTensor result = tensor_;
  result.codes = copied(codes_.bytes());
  result.scales = copied(scales_.bytes());
  return result;
}

}  // namespace io

QuantizedTensor load_quantized(const Checkpoint& checkpoint, std::string_view name,
                               const LoadSettings& dump) {
  const std::string base(name);
  return io::MappedQuantized(checkpoint, base, io::describe_quantized(checkpoint, base, dump))
      .copy();
}

}  // namespace fp4lab
