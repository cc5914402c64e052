// How a quantized tensor is kept in a safetensors file. docs/reference/files.md defines the format.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fp4lab/files.hpp"
#include "fp4lab/quantized.hpp"
#include "io/safetensors_writer.hpp"

namespace fp4lab::io {

inline constexpr int kFormatVersion = 1;
inline constexpr const char* kVersionKey = "fp4lab.version";
inline constexpr const char* kRecordPrefix = "fp4lab.tensor.";

inline constexpr const char* kCodesSuffix = ".codes";
inline constexpr const char* kScalesSuffix = ".scales";

/// The entries that hold the tensor scale, each one F32 value or one per row.
struct TensorScalePart {
  const char* suffix;
  std::vector<float> QuantizedTensor::*values;
};

inline constexpr std::array kTensorScaleParts = {
    TensorScalePart{".tensor_scale", &QuantizedTensor::tensor_scale},
    TensorScalePart{".amax", &QuantizedTensor::amax},
    TensorScalePart{".global_scale", &QuantizedTensor::global_scale},
};

/// Whether quantizing under this scheme gives the part.
bool scheme_has_part(const Scheme& scheme, const TensorScalePart& part);

/// The entries that hold the quantized tensor `name`. Where the metadata describes it, an entry
/// that merely has such a name is not among them.
std::vector<std::string> part_names(const Checkpoint& checkpoint, const std::string& name);

/// "linear", "128x4" or "8x4".
std::string_view layout_name(ScaleLayout layout);
/// Throws InputError for any other name.
ScaleLayout parse_layout(std::string_view name);

/// The metadata's description of a tensor. `block_axis` is where its last axis lay in the input,
/// counted from 0, if it was moved.
std::string record_text(const QuantizedTensor& tensor, std::optional<int> block_axis = {});
/// A tensor without its values, or nothing if the metadata does not describe it.
/// Throws InputError for a damaged record.
std::optional<QuantizedTensor> read_record(const Checkpoint& checkpoint, const std::string& name);
/// The record's `block_axis`, if it has one. Throws as `read_record` does.
std::optional<int> recorded_axis(const Checkpoint& checkpoint, const std::string& name);
/// The input's shape: `shape` with its last axis moved back to `block_axis`.
Shape restored_shape(Shape shape, std::optional<int> block_axis);

/// Throws InputError if the file was written in a format that this version does not know.
void check_format_version(const Checkpoint& checkpoint);

/// What `load_quantized` would give, without the values. It checks the sizes of all parts, so a
/// file can be refused before any work.
QuantizedTensor describe_quantized(const Checkpoint& checkpoint, const std::string& name,
                                   const LoadSettings& dump);

/// A tensor whose codes and scales stay in their file.
class MappedQuantized {
 public:
  /// `described` comes from `describe_quantized`. Throws as `load_quantized` does.
  MappedQuantized(const Checkpoint& checkpoint, const std::string& name, QuantizedTensor described);

  /// For reading only.
  [[nodiscard]] QuantizedView view() const;
  [[nodiscard]] QuantizedTensor copy() const;

 private:
  struct Part {
    std::optional<StoredTensor> stored;
    Buffer<std::byte> gathered;  // if the entry has strides

    void read(const Checkpoint& checkpoint, const std::string& name);
    [[nodiscard]] std::span<std::uint8_t> bytes() const;
  };

  QuantizedTensor tensor_;  // with its tensor scales
  Part codes_;
  Part scales_;
};

/// Whether the scheme has a tensor scale, and no entry of `name` holds it.
bool lacks_tensor_scale(const Checkpoint& checkpoint, const std::string& name,
                        const Scheme& scheme);
/// The floats that look like a tensor scale, so that no tensor has to search the whole file.
struct StrayScales {
  explicit StrayScales(const Checkpoint& checkpoint);
  /// Found once, and kept by the checkpoint.
  static const StrayScales& of(const Checkpoint& checkpoint);

  std::map<std::string_view, const Entry*> by_name;
  std::vector<const Entry*> unowned;  // single values beside no codes, which could be any tensor's
};

/// For a tensor that lacks it: throws InputError if another entry may be its tensor scale. Taken as
/// 1, that would make NVFP4's largest value decode as 2688.
void check_no_stray_scale(const Checkpoint& checkpoint, const std::string& name);

/// Adds the entries and the metadata that quantizing will give. `tensor` needs no values yet.
/// `block_axis` is as in `record_text`. Throws InputError as `storage_of` does.
void plan_quantized(FilePlan& plan, const std::string& name, const QuantizedTensor& tensor,
                    std::optional<int> block_axis = {});

void write_quantized(SafetensorsWriter& writer, const std::string& name,
                     const QuantizedTensor& tensor);

}  // namespace fp4lab::io
