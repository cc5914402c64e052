#include "launch/host.hpp"

#include <cstring>

#include "numeric/float_mode.hpp"
#include "tensor/access.hpp"

namespace fp4lab::gpu {
namespace {

Buffer<std::byte> gathered(const TensorView& tensor) {
  const Index row_bytes = tensor.cols() * dtype_bytes(tensor.dtype());
  Buffer<std::byte> values(tensor.rows() * row_bytes);
  for (Index row = 0; row < tensor.rows(); ++row) {
    detail::copy_row(tensor, row, &values[row * row_bytes]);
  }
  return values;
}

}  // namespace

TensorView upload(const TensorView& tensor, Scratch& scratch) {
  if (tensor.size() == 0) return {{}, tensor.dtype(), tensor.shape()};
  const Index bytes = dtype_bytes(tensor.dtype());
  const bool dense = detail::col_stride(tensor) == 1 &&
                     (tensor.rows() == 1 || detail::row_stride(tensor) == tensor.cols());
  const std::span<std::byte> memory =
      dense
          ? scratch.upload(tensor.memory().subspan(tensor.offset() * bytes, tensor.size() * bytes))
          : scratch.upload(gathered(tensor));
  return {memory, tensor.dtype(), tensor.shape()};
}

QuantizedView upload(const QuantizedTensor& tensor, Scratch& scratch) {
  return {.scheme = tensor.scheme,
          .shape = tensor.shape,
          .codes = scratch.upload(tensor.codes),
          .scales = scratch.upload(tensor.scales),
          .scale_layout = tensor.scale_layout,
          .tensor_scale = scratch.upload(tensor.tensor_scale),
          .amax = scratch.upload(tensor.amax),
          .global_scale = scratch.upload(tensor.global_scale)};
}

QuantizedView make_room(const Scheme& scheme, const Shape& shape, ScaleLayout layout,
                        Scratch& scratch) {
  const numeric::DefaultFloatMode float_mode;
  const Storage storage = storage_of(scheme, shape, layout);
  const numeric::Decoder decoder =
      numeric::stored_decoder(detail::make_plan(scheme, shape, DType::f32).arithmetic);
  const auto levels = [&](bool used) {
    return scratch.take<float>(used ? storage.tensor_scales : 0);
  };
  return {.scheme = scheme,
          .shape = shape,
          .codes = scratch.take<std::uint8_t>(storage.rows * storage.code_row_bytes),
          .scales = scratch.take<std::uint8_t>(storage.scale_bytes),
          .scale_layout = layout,
          .tensor_scale = levels(true),
          .amax = levels(decoder == numeric::Decoder::amax),
          .global_scale = levels(decoder == numeric::Decoder::global_scale),
          .non_finite = scratch.take<std::int64_t>(1)};
}

QuantizedTensor download(Gpu& gpu, const QuantizedView& view, DType dtype) {
  QuantizedTensor tensor = {view.scheme, view.shape, dtype};
  tensor.scale_layout = view.scale_layout;
  const auto fetch = [&](auto part, auto& host) {
    host.resize(part.size());
    download(gpu, part, host.data());
  };
  fetch(view.codes, tensor.codes);
  fetch(view.scales, tensor.scales);
  fetch(view.tensor_scale, tensor.tensor_scale);
  fetch(view.amax, tensor.amax);
  fetch(view.global_scale, tensor.global_scale);
  download(gpu, view.non_finite, &tensor.non_finite);
  return tensor;
}

QuantizedTensor quantize_from_host(Gpu& gpu, const TensorView& tensor, const Scheme& scheme,
                                   ScaleLayout layout) {
  require_quantizer(scheme);
  Scratch scratch(gpu);
  const QuantizedView result = make_room(scheme, tensor.shape(), layout, scratch);
  quantize(gpu, upload(tensor, scratch), result);
  return download(gpu, result, tensor.dtype());
}

void dequantize_from_host(Gpu& gpu, const QuantizedTensor& tensor, std::span<float> values) {
  Scratch scratch(gpu);
  const std::span<float> result = scratch.take<float>(std::ssize(values));
  dequantize(gpu, upload(tensor, scratch), result);
  download(gpu, result, values.data());
}

Buffer<float> gemm_from_host(Gpu& gpu, const QuantizedTensor& a, const QuantizedTensor& b,
                             const GemmSettings& settings, const Epilogue& epilogue) {
  Scratch scratch(gpu);
  Epilogue uploaded = {.alpha = epilogue.alpha};
  if (epilogue.c) uploaded.c = upload(*epilogue.c, scratch);
  if (epilogue.bias) uploaded.bias = upload(*epilogue.bias, scratch);
  Buffer<float> values(storage_of(a.scheme, a.shape).rows * storage_of(b.scheme, b.shape).rows);
  const auto d = scratch.take<std::byte>(std::ssize(values) * dtype_bytes(settings.output));
  gemm(gpu, {upload(a, scratch), upload(b, scratch)}, d, settings, uploaded);
  download(gpu, d, values.data());
  // From the end, since the BF16 values lie in the first half of the same memory.
  const auto* halves = reinterpret_cast<const std::byte*>(values.data());
  for (Index i = std::ssize(values) - 1; settings.output == DType::bf16 && i >= 0; --i) {
    values[i] = detail::read_value(halves + 2 * i, DType::bf16);
  }
  return values;
}

}  // namespace fp4lab::gpu
