#include "cli/parts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "cli/flags.hpp"
#include "io/context.hpp"
#include "io/mapped_file.hpp"
#include "io/readers.hpp"
#include "io/stored_type.hpp"
#include "recipe/scheme_draft.hpp"
#include "scheme/suggest.hpp"

namespace fp4lab::cli {
namespace {

std::vector<float> values_of(const TensorView& view) {
  std::vector<float> values(view.size());
  for (std::int64_t i = 0; i < view.size(); ++i)
    values[i] = view.at(i / view.cols(), i % view.cols());
  return values;
}

std::optional<std::vector<float>> parse_floats(const std::string& text) {
  std::vector<float> numbers;
  for (const std::string_view item : detail::comma_separated(text)) {
    const std::optional<double> number = parse_number(std::string(item));
    if (!number) return std::nullopt;
    numbers.push_back(static_cast<float>(*number));
  }
  return numbers.empty() ? std::nullopt : std::optional(numbers);
}

}  // namespace

bool is_raw_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) &&
         io::recognise(path) == io::Recognition::other && path.extension() != ".json";
}

TensorView Part::view(std::optional<DType> dtype, const std::optional<Shape>& raw_shape) const {
  return io::with_context(origin, [&] {
    if (!is_raw()) {
      dtype = io::stored_type(type).dtype;
      if (!dtype) throw InputError(fmt::format("its type is {}, not F32, BF16, F16 or F64", type));
      return TensorView(bytes, *dtype, shape, strides);
    }
    if (!dtype) throw InputError("it is raw bytes, so give the type of its values with --dtype");
    const std::int64_t item = dtype_bytes(*dtype);
    const Shape sizes = raw_shape.value_or(Shape{std::ssize(bytes) / item});
    if (io::value_count(sizes) * item != std::ssize(bytes)) {
      throw InputError(fmt::format("it has {} bytes, but {} values of {} take {}", bytes.size(),
                                   io::shape_text(sizes), dtype_name(*dtype),
                                   io::value_count(sizes) * item));
    }
    return TensorView(bytes, *dtype, sizes);
  });
}

std::string Parts::source() const {
  return file_ != nullptr ? file_->path().string() : "the files given";
}

template <class Item>
std::span<const std::byte> Parts::keep(std::vector<Item> items) {
  const auto kept = std::make_shared<const std::vector<Item>>(std::move(items));
  owners_.push_back(kept);
  return std::as_bytes(std::span(*kept));
}

Part Parts::read_entry(const Checkpoint& checkpoint, const std::string& name) {
  const Entry& entry = checkpoint.entry(name);
  const auto stored = std::make_shared<const StoredTensor>(checkpoint.read(name));
  owners_.push_back(stored);
  return {io::tensor_context(entry.file, name), stored->bytes(), entry.type, entry.shape,
          stored->strides()};
}

Part Parts::read_file(const std::string& path) {
  named_files_.emplace_back(path);
  if (is_raw_file(path)) {
    const auto mapping =
        io::with_context(path, [&] { return std::make_shared<const io::MappedFile>(path); });
    owners_.push_back(mapping);
    return {path, mapping->bytes()};
  }
  const Checkpoint checkpoint(path);
  if (checkpoint.entries().size() != 1) {
    throw InputError(fmt::format("{} holds {} tensors; give it as the dump, and name an entry",
                                 path, checkpoint.entries().size()));
  }
  return read_entry(checkpoint, checkpoint.entries()[0].name);
}

void Parts::bind(const std::string& name, const std::string& value) {
  std::error_code ignored;
  if (file_ != nullptr && file_->contains(value)) {
    named_entries_.push_back(value);
    bound_.insert_or_assign(name, read_entry(*file_, value));
  } else if (std::filesystem::exists(value, ignored)) {
    bound_.insert_or_assign(name, read_file(value));
  } else if (const auto numbers = parse_floats(value);
             numbers && (name.ends_with("_scale") || name.ends_with("amax") || name == "alpha")) {
    bound_.insert_or_assign(name, Part{value, keep(*numbers), "F32", {std::ssize(*numbers)}});
  } else if (file_ == nullptr) {
    throw InputError(fmt::format("there is no file '{}'", value));
  } else {
    std::vector<std::string_view> names;
    for (const Entry& entry : file_->entries()) names.emplace_back(entry.name);
    throw InputError(fmt::format("'{}' is neither a file nor an entry of {}{}", value, source(),
                                 detail::suggestion(value, names)));
  }
}

void Parts::bind(const std::string& name, const Arguments& arguments, const Flag& flag) {
  if (arguments.has(flag)) io::with_context(flag.name, [&] { bind(name, *arguments.one(flag)); });
}

bool Parts::contains(const std::string& name) const {
  return is_bound(name) || (file_ != nullptr && file_->contains(name));
}

Part Parts::read(const std::string& name) {
  return is_bound(name) ? bound_.at(name) : read_entry(*file_, name);
}

std::vector<float> Parts::read_floats(const std::string& name) {
  return contains(name) ? values_of(read(name).view(DType::f32)) : std::vector<float>();
}

DumpPart Parts::as_dump_part(const Part& part) {
  if (part.is_raw()) return {part.bytes};
  const io::StoredType& type = io::stored_type(part.type);
  const std::int64_t cols = part.shape.size() < 2 ? 0 : part.shape.back();
  if (part.strides.empty() || part.shape.size() < 2) return {part.bytes, cols * type.bits / 8};
  if (part.shape.size() > 2 || type.bits < 8) {
    throw InputError(part.origin + " is in column-major order; codes and scales must be row-major");
  }
  const std::int64_t item = type.bits / 8;
  std::vector<std::byte> bytes(part.bytes.size());
  for (std::int64_t i = 0; i < part.shape[0] * cols; ++i) {
    std::memcpy(&bytes[i * item],
                &part.bytes[(i / cols * part.strides[0] + i % cols * part.strides[1]) * item],
                item);
  }
  return {keep(std::move(bytes)), cols * item};
}

Dump Parts::read_dump(const std::string& stem, std::size_t rank, ScaleLayout layout) {
  const Part codes = read(stem + "codes");
  Dump dump = {.codes = as_dump_part(codes), .scale_layout = layout};
  // Other shapes, such as [rows, blocks, bytes], do not say how long a row is.
  if ((codes.shape.size() != 2 && codes.shape.size() != rank) || dump.codes.row_bytes == 1)
    dump.codes.row_bytes = 0;
  if (contains(stem + "scales")) {
    Part scales = read(stem + "scales");
    if (!scales.is_raw() && io::stored_type(scales.type).dtype) {
      scales = {scales.origin, keep(values_of(scales.view())), "F32", scales.shape};
    }
    dump.scales = as_dump_part(scales);
  }
  const std::array levels = {std::pair("tensor_scale", &dump.tensor_scale),
                             std::pair("amax", &dump.amax),
                             std::pair("global_scale", &dump.global_scale)};
  // A flag replaces the second level in all its forms.
  const bool replaced =
      std::ranges::any_of(levels, [&](const auto& level) { return is_bound(stem + level.first); });
  for (const auto& [name, values] : levels) {
    if (!replaced || is_bound(stem + name)) *values = read_floats(stem + name);
  }
  return dump;
}

}  // namespace fp4lab::cli
