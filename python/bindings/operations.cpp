// Quantizing, multiplying and measuring into the caller's arrays, on any device. Each call returns
// why it went through the host, or nothing.
#include <algorithm>

#include "analysis/statistics.hpp"
#include "devices.hpp"
#include "io/quantized_format.hpp"
#include "ops/anywhere.hpp"
#include "tensor/gemm_plan.hpp"
#include "tensor/storage.hpp"
#include "tensor/tensor_scale_sizes.hpp"

namespace fp4lab::python {
namespace {

/// The five arrays of a quantized tensor, which it keeps alive.
struct Parts {
  std::vector<AnyArray> arrays;
  QuantizedView view;
};

void make_parts(Parts* self, const Place& place, const std::vector<AnyArray>& arrays,
                const Scheme& scheme, const Shape& shape, std::string_view layout) {
  const Device device = device_of(arrays.at(0), place);
  const auto bytes = [&](std::size_t part, std::string_view what) {
    const std::span<std::byte> memory = dense_bytes(arrays.at(part), place, device, what);
    return std::span(reinterpret_cast<std::uint8_t*>(memory.data()), memory.size());
  };
  const auto floats = [&](std::size_t part, std::string_view what) {
    return dense_items<float>(arrays.at(part), place, device, what);
  };
  const QuantizedView view = {.scheme = scheme,
                              .shape = shape,
                              .codes = bytes(0, "codes"),
                              .scales = bytes(1, "scales"),
                              .scale_layout = io::parse_layout(layout),
                              .tensor_scale = floats(2, "tensor_scale"),
                              .amax = floats(3, "amax"),
                              .global_scale = floats(4, "global_scale"),
                              .device = device};
  detail::checked_storage(view);
  new (self) Parts{arrays, view};
}

QuantizedTensor parts_on_host(const Place& place, const Parts& parts) {
  return work_at(place, 0, [&](const Options& options) {
    detail::HostCopies host(options);
    const QuantizedView view = host.of(parts.view, gpu::Access::read);
    QuantizedTensor tensor = {view.scheme, view.shape};
    const auto fill = [](auto& to, auto from) { to.assign(from.begin(), from.end()); };
    fill(tensor.codes, view.codes);
    fill(tensor.scales, view.scales);
    fill(tensor.tensor_scale, view.tensor_scale);
    fill(tensor.amax, view.amax);
    fill(tensor.global_scale, view.global_scale);
    tensor.scale_layout = view.scale_layout;
    return tensor;
  });
}

nb::list part_types(const Scheme& scheme, const Shape& shape, std::string_view layout) {
  const auto [codes, scales] = part_shapes(scheme, shape, io::parse_layout(layout));
  const detail::TensorScaleSizes sizes =
      detail::tensor_scale_sizes(scheme, storage_of(scheme, shape));
  nb::list types;
  types.append(nb::make_tuple(codes.shape, codes.item_bytes == 2 ? "uint16" : "uint8"));
  types.append(nb::make_tuple(scales.shape, scales.item_bytes == 4 ? "float32" : "uint8"));
  for (const std::int64_t size : {sizes.tensor_scale, sizes.amax, sizes.global_scale})
    types.append(nb::make_tuple(Shape{size}, "float32"));
  return types;
}

std::string quantize_to_parts(const Place& place, const Floats& x, const Parts& parts,
                              int threads) {
  return work_at(place, threads, [&](const Options& options) {
    return detail::quantize_anywhere(x.view, parts.view, options);
  });
}

std::string dequantize_parts(const Place& place, const Parts& parts, const AnyArray& result,
                             int threads) {
  const auto values = dense_items<float>(result, place, parts.view.device, "the result");
  return work_at(place, threads, [&](const Options& options) {
    return detail::dequantize_anywhere(parts.view, values, options);
  });
}

std::string round_trip(const Place& place, const Floats& x, const Scheme& scheme,
                       const AnyArray& result, int threads) {
  const auto values = dense_items<float>(result, place, x.view.device(), "the result");
  return work_at(place, threads, [&](const Options& options) {
    return detail::fake_quantize_anywhere(x.view, scheme, values, options);
  });
}

std::string measure_into(const Place& place, const Floats& x, const Scheme& scheme,
                         const AnyArray& result, int threads) {
  const auto figures = dense_items<double>(result, place, x.view.device(), "the result");
  return work_at(place, threads, [&](const Options& options) {
    return detail::statistics_anywhere(x.view, scheme, figures, options);
  });
}

std::string multiply_parts(const Place& place, const Parts& a, const Parts& b,
                           const GemmSettings& settings, const Floats* c, const Floats* bias,
                           std::optional<float> alpha, const AnyArray& result, int threads) {
  const auto d = dense_items<float>(result, place, a.view.device, "the result");
  Epilogue epilogue = {.alpha = alpha};
  if (c != nullptr) epilogue.c = c->view;
  if (bias != nullptr) epilogue.bias = bias->view;
  return work_at(place, threads, [&](const Options& options) {
    return detail::widened_gemm_anywhere(a.view, b.view, d, settings, epilogue, options);
  });
}

/// As in Product. Throws for whatever is wrong with the schemes and settings alone.
std::string product_note(const Scheme& a, const Scheme& b, const GemmSettings& settings) {
  return detail::plan_gemm({a, {0, 0}}, {b, {0, 0}}, settings, {}).note;
}

}  // namespace

void bind_operations(nb::module_& module) {
  using nb::arg;
  nb::class_<Parts>(module, "Parts").def("__init__", make_parts);
  module.attr("statistics_names") =
      std::vector<std::string_view>(detail::kFigureNames.begin(), detail::kFigureNames.end());
  module.def("parts_on_host", parts_on_host);
  module.def("layout_name",
             [](std::string_view text) { return io::layout_name(io::parse_layout(text)); });
  module.def("part_types", part_types);
  module.def("product_note", product_note);
  module.def("quantize_into", quantize_to_parts);
  module.def("dequantize_into", dequantize_parts);
  module.def("fake_quantize_into", round_trip);
  module.def("statistics_into", measure_into);
  module.def("gemm_into", multiply_parts, arg(), arg(), arg(), arg(), arg().none(), arg().none(),
             arg().none(), arg(), arg());
}

}  // namespace fp4lab::python
