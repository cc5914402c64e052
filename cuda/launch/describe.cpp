#include "launch/describe.hpp"

#include <fmt/format.h>

#include <bit>

#include "fp4lab/error.hpp"
#include "numeric/elements.hpp"
#include "tensor/access.hpp"
#include "tensor/validate.hpp"

namespace fp4lab::gpu {
namespace {

Divisor divisor_of(Index side) {
  const auto value = static_cast<std::uint64_t>(side == detail::kWhole ? Index{1} << 60 : side);
  return {static_cast<Index>(value), std::has_single_bit(value) ? std::countr_zero(value) : -1};
}

Transform transform_of(const numeric::Hadamard& hadamard) {
  if (hadamard.size == 0) return {};
  Transform transform = {hadamard.size, numeric::hadamard_gain(hadamard.size),
                         hadamard.rounds_to_bf16};
  for (int col = 0; col < numeric::kLargestHadamard; ++col) {
    if (!numeric::negates(hadamard, col % hadamard.size)) continue;
    transform.signs[col / kRun] |= static_cast<std::uint16_t>(1U << col % kRun);
  }
  return transform;
}

template <class T>
T* data_or_null(std::span<T> part, bool used = true) {
  return used && !part.empty() ? part.data() : nullptr;
}

void describe_codes(const Storage& storage, std::uint8_t* codes, Stored& stored) {
  stored.codes = codes;
  stored.row_bytes = storage.code_row_bytes;
  stored.code_bits = static_cast<int>(storage.code_bits);
  const Index vector = std::min<Index>(kRun * storage.code_bits / 8, sizeof(Words));
  stored.has_vectors = is_aligned(codes, vector) && stored.row_bytes % vector == 0;
  for (const Narrow narrow : {Narrow::e2m1, Narrow::e4m3, Narrow::e5m2}) {
    if (stored.with.element.format != format_of(narrow)) continue;
    stored.is_narrow = true;
    stored.narrow = narrow;
  }
}

}  // namespace

Matrix matrix_of(const TensorView& view, std::string_view name) {
  Matrix matrix = {.dtype = view.dtype(), .rows = view.rows(), .cols = view.cols()};
  if (view.size() == 0) return matrix;
  const Index bytes = dtype_bytes(view.dtype());
  const std::optional<Index> row_stride = detail::row_stride(view);
  if (!row_stride) throw InputError(fmt::format("the rows of {} are not evenly spaced", name));
  matrix.data = view.memory().data() + view.offset() * bytes;
  if (!is_aligned(matrix.data, bytes)) {
    throw InputError(fmt::format("the values of {} are not aligned to {} bytes", name, bytes));
  }
  matrix.row_stride = *row_stride;
  matrix.col_stride = detail::col_stride(view);
  matrix.has_vectors = view.dtype() != DType::f64 && matrix.col_stride == 1 &&
                       is_aligned(matrix.data, 16) && matrix.row_stride * bytes % 16 == 0;
  return matrix;
}

Stored stored_of(const detail::Plan& plan, const QuantizedView& view) {
  const Storage storage =
      detail::checked_storage(view.scheme, view.shape, view.scale_layout, detail::part_sizes(view));
  if (!is_aligned(view.codes.data(), ceil_div(storage.code_bits, 8)) ||
      !is_aligned(view.scales.data(), storage.scale_bits == 32 ? 4 : 1)) {
    throw InputError(fmt::format("the codes or scales of '{}' are not aligned to their size",
                                 view.scheme.name()));
  }
  Stored stored;
  stored.with = plan.arithmetic;
  stored.transform = transform_of(plan.transform);
  stored.rows = storage.rows;
  stored.cols = storage.cols;
  stored.value_cols = plan.values.cols;
  describe_codes(storage, view.codes.data(), stored);

  stored.scales = data_or_null(view.scales);
  stored.layout = view.scale_layout;
  stored.has_byte_scales = numeric::has_byte_scales(plan.arithmetic);
  stored.has_inner_scales = detail::has_inner_scales(plan.spec());
  stored.scale_cols = storage.scale_cols;
  stored.block_rows = divisor_of(plan.spec().block.rows);
  stored.block_cols = divisor_of(plan.spec().block.cols);

  const numeric::Decoder decoder = numeric::stored_decoder(plan.arithmetic);
  stored.tensor_scale = data_or_null(view.tensor_scale);
  stored.amax = data_or_null(view.amax, decoder == numeric::Decoder::amax);
  stored.global_scale = data_or_null(view.global_scale, decoder == numeric::Decoder::global_scale);
  stored.has_row_levels = plan.has_row_levels();
  if (stored.amax != nullptr || stored.global_scale != nullptr) stored.decoder = decoder;
  return stored;
}

}  // namespace fp4lab::gpu
