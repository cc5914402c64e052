#include "oracle/bridge.hpp"

#include <bit>
#include <cstring>
#include <functional>
#include <numeric>

#include "oracle/oracle.hpp"
#include "scheme/catalog.hpp"

namespace fp4lab::test {
namespace {

using oracle::Code;
using oracle::Grid;

oracle::Scheme oracle_scheme(const Scheme& scheme) {
  oracle::Keys keys;
  for (const auto& [key, value] : detail::resolved_keys(scheme.spec())) keys.emplace(key, value);
  return oracle::read_scheme(scheme.spec().preset, keys);
}

oracle::Format format_of(DType dtype) {
  if (dtype == DType::bf16) return oracle::kBf16;
  if (dtype == DType::f16) return oracle::kFp16;
  return dtype == DType::f32 ? oracle::kFp32 : oracle::kFp64;
}

Grid<double> values_of(const TensorView& tensor) {
  const oracle::Format format = format_of(tensor.dtype());
  const std::int64_t bytes = oracle::width(format) / 8;
  Grid<double> values(tensor.rows(), tensor.cols());
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    std::int64_t item = tensor.offset();
    std::int64_t rest = index;
    for (std::size_t axis = tensor.shape().size(); axis-- > 0;) {
      item += rest % tensor.shape()[axis] * tensor.strides().at(axis);
      rest /= tensor.shape()[axis];
    }
    Code code = 0;
    std::memcpy(&code, &tensor.memory()[item * bytes], bytes);
    values.items[index] = oracle::decode(format, code);
  }
  return values;
}

/// The room that a code takes. Both codes and scales are stored lowest bit first, with each row
/// starting on a byte.
int stored_bits(const oracle::Format& format, int least) {
  return std::max(least, static_cast<int>(std::bit_ceil<unsigned>(oracle::width(format))));
}

std::int64_t first_bit(const Grid<Code>& codes, std::int64_t index, int bits) {
  return index / codes.cols * oracle::pieces(codes.cols * bits, 8) * 8 + index % codes.cols * bits;
}

Buffer<std::uint8_t> packed(const Grid<Code>& codes, int bits) {
  Buffer<std::uint8_t> bytes(codes.rows * oracle::pieces(codes.cols * bits, 8), 0);
  for (std::int64_t index = 0; index < std::ssize(codes.items); ++index) {
    for (int bit = 0; bit < bits; ++bit) {
      const std::int64_t at = first_bit(codes, index, bits) + bit;
      bytes.at(at / 8) |= static_cast<std::uint8_t>(((codes.items[index] >> bit) & 1) << (at % 8));
    }
  }
  return bytes;
}

Grid<Code> unpacked(const Buffer<std::uint8_t>& bytes, std::int64_t rows, std::int64_t cols,
                    int bits) {
  Grid<Code> codes(rows, cols);
  for (std::int64_t index = 0; index < rows * cols; ++index) {
    for (int bit = 0; bit < bits; ++bit) {
      const std::int64_t at = first_bit(codes, index, bits) + bit;
      codes.items[index] |= ((Code{bytes.at(at / 8)} >> (at % 8)) & 1) << bit;
    }
  }
  return codes;
}

}  // namespace

QuantizedTensor oracle_quantize(const TensorView& tensor, const Scheme& scheme) {
  const oracle::Scheme spec = oracle_scheme(scheme);
  const oracle::Quantized found =
      oracle::quantize(spec, format_of(tensor.dtype()), values_of(tensor));
  QuantizedTensor result{.scheme = scheme, .shape = tensor.shape(), .dtype = tensor.dtype()};
  result.codes = packed(found.codes, stored_bits(spec.element, 4));
  if (spec.scale) result.scales = packed(found.scales, stored_bits(scale_storage(spec), 8));
  result.tensor_scale = found.tensor_scale;
  result.amax = found.amax;
  result.global_scale = found.global_scale;
  result.non_finite = found.non_finite;
  return result;
}

std::vector<float> oracle_dequantize(const QuantizedTensor& tensor) {
  const oracle::Scheme spec = oracle_scheme(tensor.scheme);
  const Storage storage = storage_of(tensor.scheme, tensor.shape);
  const Shape shape = tensor.shape.empty() ? Shape{1} : tensor.shape;

  oracle::Quantized stored;
  stored.rows = std::reduce(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies());
  stored.cols = shape.back();
  stored.codes = unpacked(tensor.codes, storage.rows, storage.cols, stored_bits(spec.element, 4));
  if (spec.scale) {
    stored.scales = unpacked(tensor.scales, storage.scale_rows, storage.scale_cols,
                             stored_bits(scale_storage(spec), 8));
  }
  stored.tensor_scale = tensor.tensor_scale;
  stored.amax = tensor.amax;
  stored.global_scale = tensor.global_scale;
  return oracle::dequantize(spec, stored);
}

}  // namespace fp4lab::test
