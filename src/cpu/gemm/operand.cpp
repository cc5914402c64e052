#include "cpu/gemm/operand.hpp"

#include <algorithm>

#include "numeric/elements.hpp"
#include "tensor/access.hpp"
#include "tensor/block_records.hpp"
#include "tensor/scale_layout.hpp"

namespace fp4lab::detail {
namespace {

const std::vector<float>& fp16_values() {
  static const std::vector<float> values = [] {
    std::vector<float> table(1 << 16);
    for (std::uint32_t code = 0; code < table.size(); ++code) {
      table[code] = numeric::decode(numeric::kFP16, code);
    }
    return table;
  }();
  return values;
}

void decode_nibbles(const float* table, const std::uint8_t* codes, Range cols, float* out) {
  Index col = cols.first;
  if (col % 2 != 0) *out++ = table[codes[col++ / 2] >> 4];
  const std::uint8_t* bytes = codes + col / 2;
  const Index pairs = (cols.end() - col) / 2;
  for (Index i = 0; i < pairs; ++i) {
    const std::uint8_t pair = bytes[i];
    out[2 * i] = table[pair & 0xFU];
    out[2 * i + 1] = table[pair >> 4];
  }
  if (col + 2 * pairs < cols.end()) out[2 * pairs] = table[bytes[pairs] & 0xFU];
}

void decode_halves(const numeric::Format& format, const std::uint8_t* codes, Index count,
                   float* out) {
  const auto code = [&](Index i) { return read_unaligned<std::uint16_t>(codes + 2 * i); };
  if (format == numeric::kBF16) {
    for (Index i = 0; i < count; ++i) out[i] = numeric::from_bits(std::uint32_t{code(i)} << 16);
  } else {
    const float* table = fp16_values().data();
    for (Index i = 0; i < count; ++i) out[i] = table[code(i)];
  }
}

}  // namespace

OperandReader::OperandReader(const QuantizedView& tensor)
    : tensor_(tensor), plan_(make_plan(tensor.scheme, tensor.shape, DType::f32)) {
  if (tensor.scale_layout != ScaleLayout::linear) {
    unswizzled_scales_ = scales_in_layout(tensor, ScaleLayout::linear);
  }
  const Storage& storage = plan_.storage;
  for (std::uint32_t code = 0; storage.code_bits <= 8 && code < 1U << storage.code_bits; ++code) {
    narrow_elements_[code] = numeric::element_value(plan_.arithmetic, code);
  }
  for (std::uint32_t code = 0; storage.scale_bits == 8 && code < 256; ++code) {
    byte_scales_[code] = numeric::scale_value(plan_.arithmetic, code);
  }
}

Index OperandReader::stored_part(Range cols) const {
  return std::clamp<Index>(plan_.stored.cols - cols.first, 0, cols.size);
}

float OperandReader::scale_at(Index block) const {
  const std::uint8_t* scales = linear_scales();
  if (plan_.storage.scale_bits == 8) return byte_scales_[scales[block]];
  return plan_.codebook ? read_block_record(plan_, scales, block).scale
                        : read_unaligned<float>(&scales[4 * block]);
}

float OperandReader::block_scale(Index row, Index col) const {
  return plan_.storage.scale_bytes == 0 ? 1 : scale_at(plan_.block_index(row, col));
}

void OperandReader::read_elements(Index row, Range cols, float* elements) const {
  const Index count = stored_part(cols);
  std::fill(elements + count, elements + cols.size, 0.0F);
  if (count == 0) return;
  const std::uint8_t* codes = row_codes(row);
  if (plan_.codebook) {
    read_extended_elements(plan_, tensor_.codes.data(), linear_scales(),
                           {row, cols.first, 1, count}, elements);
  } else if (plan_.storage.code_bits == 4) {
    decode_nibbles(narrow_elements_.data(), codes, {cols.first, count}, elements);
  } else if (plan_.storage.code_bits == 8) {
    for (Index i = 0; i < count; ++i) elements[i] = narrow_elements_[codes[cols.first + i]];
  } else {
    decode_halves(spec().element, codes + 2 * cols.first, count, elements);
  }
}

void OperandReader::read_packed(Index row, Range cols, std::uint8_t* codes) const {
  const Index code_bits = plan_.storage.code_bits;
  const Index bits = stored_part(cols) * code_bits;
  const Index bytes = ceil_div(bits, 8);
  if (bytes > 0) std::copy_n(row_codes(row) + cols.first * code_bits / 8, bytes, codes);
  std::fill(codes + bytes, codes + cols.size * code_bits / 8, 0);
  // A kernel's dump may hold anything in the nibble that ends an odd row.
  if (bits % 8 != 0) codes[bytes - 1] &= 0xFU;
}

void OperandReader::prefetch_codes(Index row, Range cols) const {
  constexpr Index kLineBits = 512;
  const Index code_bits = plan_.storage.code_bits;
  const Index bits = row < rows() ? stored_part(cols) * code_bits : 0;
  for (Index bit = 0; bit < bits; bit += kLineBits) {
    __builtin_prefetch(row_codes(row) + (cols.first * code_bits + bit) / 8, 0, 2);
  }
}

void OperandReader::read_scales(Index row, Range cols, Index stride, float* scales) const {
  const Index stored = has_inner_scales(spec()) ? ceil_div(stored_part(cols), stride) : 0;
  std::fill(scales + stored, scales + ceil_div(cols.size, stride), 1.0F);
  if (stored == 0) return;
  Index block = plan_.block_index(row, cols.first);
  if (stride == plan_.block.cols && plan_.storage.scale_bits == 8) {
    const std::uint8_t* codes = linear_scales() + block;
    for (Index i = 0; i < stored; ++i) scales[i] = byte_scales_[codes[i]];
    return;
  }
  Index within = cols.first % plan_.block.cols;
  for (Index i = 0; i < stored; ++i) {
    scales[i] = scale_at(block);
    within += stride;
    if (within >= plan_.block.cols) {
      within -= plan_.block.cols;
      ++block;
    }
  }
}

void OperandReader::read_scales(Range rows, Range cols, Index stride, float* scales,
                                Index pitch) const {
  const Index stored = has_inner_scales(spec()) ? ceil_div(stored_part(cols), stride) : 0;
  std::fill(scales + stored * pitch, scales + ceil_div(cols.size, stride) * pitch, 1.0F);
  if (stored == 0) return;
  const Extent block = plan_.block;
  const Index across = plan_.blocks.cols;
  const bool is_plain = block.rows == 1 && plan_.storage.scale_bits == 8;
  Index first = plan_.block_index(rows.first, cols.first);
  Index within = cols.first % block.cols;
  const Index lead = rows.first % block.rows;
  for (Index j = 0; j < stored; ++j, scales += pitch, within += stride) {
    if (within >= block.cols) {
      within -= block.cols;
      ++first;
    }
    if (j > 0 && within >= stride) {
      std::copy_n(scales - pitch, rows.size, scales);
    } else if (is_plain) {
      const std::uint8_t* codes = linear_scales() + first;
#pragma GCC unroll 8
      for (Index i = 0; i < rows.size; ++i) scales[i] = byte_scales_[codes[i * across]];
    } else {
      for (Index i = -lead, at = first; i < rows.size; i += block.rows, at += across) {
        std::fill(scales + std::max<Index>(i, 0), scales + std::min(i + block.rows, rows.size),
                  scale_at(at));
      }
    }
  }
}

void OperandReader::read_values(Index row, Range cols, float* values) const {
  read_elements(row, cols, values);
  const Index count = stored_part(cols);
  if (!has_inner_scales(spec()) || count == 0) return;
  Index block = plan_.block_index(row, cols.first);
  Index end = plan_.block.cols - cols.first % plan_.block.cols;
  for (Index i = 0; i < count; end += plan_.block.cols) {
    const float scale = scale_at(block++);
    const Index stop = std::min(end, count);
    if (!plan_.codebook && numeric::is_finite(scale * plan_.arithmetic.element.max * 2)) {
      for (; i < stop; ++i) values[i] *= scale;
    } else {
      for (; i < stop; ++i) values[i] = numeric::decoded_value(values[i], scale);
    }
  }
}

}  // namespace fp4lab::detail
