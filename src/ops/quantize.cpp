// Quantizing and dequantizing: the arguments are checked here, and the work is done on one device.
#include "fp4lab/quantize.hpp"

#include <fmt/format.h>

#include <functional>

#include "cpu/quantize/prepass.hpp"
#include "cpu/quantize/quantize.hpp"
#include "fp4lab/error.hpp"
#include "launch/launch.hpp"
#include "numeric/float_mode.hpp"
#include "ops/device.hpp"
#include "tensor/shards.hpp"
#include "tensor/storage.hpp"

namespace fp4lab {
namespace {

void check_amax_size(const Scheme& scheme, const Shape& shape, std::size_t size) {
  const detail::Index needed = detail::amax_size(scheme, shape);
  if (needed == static_cast<detail::Index>(size)) return;
  throw InputError(fmt::format("the shape {} under '{}' has {} maxima, and amax has {} values",
                               detail::shape_text(shape), scheme.name(), needed, size));
}

/// The bytes from a view's lowest value to its highest.
std::span<const std::byte> bytes_spanned(const TensorView& tensor) {
  if (tensor.size() == 0) return {};
  detail::Index first = tensor.offset();
  detail::Index last = first;
  for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const detail::Index reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? first : last) += reach;
  }
  const detail::Index bytes = dtype_bytes(tensor.dtype());
  return tensor.device_memory().subspan(first * bytes, (last + 1 - first) * bytes);
}

/// Values are read more than once, and in no fixed order.
void check_apart(const TensorView& tensor, const char* name, std::span<const std::byte> part) {
  const std::span<const std::byte> values = bytes_spanned(tensor);
  const std::less<> is_before;
  if (values.empty() || part.empty() || !is_before(values.data(), part.data() + part.size()) ||
      !is_before(part.data(), values.data() + values.size())) {
    return;
  }
  throw InputError(fmt::format(
      "the result's {} lie among the tensor's values, and a tensor cannot be quantized in place",
      name));
}

void check_result(const TensorView& tensor, const QuantizedView& result) {
  if (result.shape != tensor.shape()) {
    throw InputError(fmt::format("the tensor is {}, and the result is for {}",
                                 detail::shape_text(tensor.shape()),
                                 detail::shape_text(result.shape)));
  }
  if (detail::checked_storage(result).tensor_scales > 0 && result.tensor_scale.empty()) {
    throw InputError(fmt::format("'{}' needs room for its tensor_scale", result.scheme.name()));
  }
  check_apart(tensor, "codes", std::as_bytes(result.codes));
  check_apart(tensor, "scales", std::as_bytes(result.scales));
  if (result.non_finite.size() > 1) throw InputError("non_finite takes one value, or none");
  const Shard& shard = result.shard;
  if (!shard.amax.empty()) check_amax_size(result.scheme, result.shape, shard.amax.size());
  if (shard.draw.size() == 1 || shard.draw.size() > 3)
    throw InputError(fmt::format("a shard's draw has 2 or 3 words, not {}", shard.draw.size()));
}

void quantize_each(const TensorView& tensor, std::span<const QuantizedView> results,
                   const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  const detail::Executor executor(options);
  for (const QuantizedView& result : results) check_result(tensor, result);
  if (const auto gpu =
          gpu::gpu_for({tensor.device(), results.front().device, results.back().device}, options)) {
    gpu::quantize(*gpu, tensor, results);
  } else {
    const double share = 1 / static_cast<double>(results.size());
    double done = 0;
    for (const QuantizedView& result : results) {
      detail::quantize_tensor(tensor, std::nullopt, result, executor.part(done, done + share));
      done += share;
    }
  }
  executor.finish();
}

}  // namespace

void quantize_into(const TensorView& tensor, const QuantizedView& result, const Options& options) {
  quantize_each(tensor, {&result, 1}, options);
}

void quantize_into(const TensorView& tensor, const QuantizedView& by_row,
                   const QuantizedView& by_col, const Options& options) {
  if (by_row.scheme.spec().transposed || !by_col.scheme.spec().transposed) {
    throw InputError(fmt::format("of '{}' and '{}', only the second must have axis=col",
                                 by_row.scheme.name(), by_col.scheme.name()));
  }
  quantize_each(tensor, std::array{by_row, by_col}, options);
}

void quantize_into(const TensorView& tensor, QuantizedTensor& result, const Options& options) {
  quantize_into(tensor, detail::make_room(tensor, result), options);
}

QuantizedTensor quantize(const TensorView& tensor, const Scheme& scheme, const Options& options) {
  QuantizedTensor result{scheme};
  quantize_into(tensor, result, options);
  return result;
}

void find_amax_into(const TensorView& tensor, const Scheme& scheme, std::span<float> amax,
                    const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  const detail::Executor executor(options);
  check_amax_size(scheme, tensor.shape(), amax.size());
  const detail::Plan plan = detail::make_plan(scheme, tensor.shape(), tensor.dtype());
  if (const auto gpu = gpu::gpu_for({tensor.device()}, options)) {
    gpu::find_amax(*gpu, tensor, scheme, amax);
  } else if (tensor.size() > 0 && plan.has_row_scales()) {
    std::ranges::copy(detail::find_maxima(tensor, plan, {1, plan.stored.cols}, executor),
                      amax.begin());
  } else {
    std::ranges::fill(amax, detail::find_tensor_amax(tensor, plan, executor));
  }
  executor.finish();
}

void dequantize_into(const QuantizedView& tensor, std::span<float> values, const Options& options) {
  const numeric::DefaultFloatMode float_mode;
  detail::checked_storage(tensor);
  const detail::Executor executor(options);
  if (const detail::Index size = detail::folded(tensor.shape).size(); size != std::ssize(values)) {
    throw InputError(fmt::format("the shape {} holds {} values, and there is room for {}",
                                 detail::shape_text(tensor.shape), size, values.size()));
  }
  if (const auto gpu = gpu::gpu_for({tensor.device}, options)) {
    gpu::dequantize(*gpu, tensor, values);
  } else {
    detail::dequantize_tensor(tensor, values, executor);
  }
  executor.finish();
}

void dequantize_into(const QuantizedTensor& tensor, std::span<float> values,
                     const Options& options) {
  dequantize_into(tensor.view(), values, options);
}

Buffer<float> dequantize(const QuantizedTensor& tensor, const Options& options) {
  const QuantizedView view = tensor.view();
  detail::checked_storage(view);  // before a shape that lies can ask for memory
  Buffer<float> values(detail::folded(tensor.shape).size());
  dequantize_into(view, values, options);
  return values;
}

}  // namespace fp4lab
