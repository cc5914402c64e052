#include "cli/flags/reading.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/flags/flags.hpp"
#include "cli/outputs.hpp"
#include "io/context.hpp"
#include "io/declared_type.hpp"
#include "io/limits.hpp"
#include "tensor/axes.hpp"

namespace fp4lab::cli {

ReadSettings type_option(const Arguments& arguments) {
  if (!arguments.has(kDtype)) return {};
  const std::string name = *arguments.one(kDtype);
  io::with_context(kDtype.name, [&name] { io::declared_type(name); });
  return {name};
}

ReadSettings read_options(const Arguments& arguments) {
  ReadSettings options = type_option(arguments);
  options.shape = shape_value(arguments, kRawShape);
  options.left_out = earlier_output(arguments);
  if (options.shape) io::with_context(kRawShape.name, [&] { io::value_count(*options.shape); });
  return options;
}

std::optional<int> block_axis(const Arguments& arguments) {
  constexpr auto kAxes = static_cast<std::int64_t>(io::kMaxDimensions);
  const auto axis = integer_value(arguments, kBlockAxis, -kAxes, kAxes - 1);
  return axis ? std::optional(static_cast<int>(*axis)) : std::nullopt;
}

Shape with_axis_last(Shape shape, std::optional<int> axis) {
  const std::int64_t rank = std::ssize(shape);
  if (!axis || rank < 2) return shape;
  if (*axis < -rank || *axis >= rank) {
    throw InputError(fmt::format(
        "the shape {} has no axis {} for --block-axis; -2 is the last but one of any shape",
        io::shape_text(shape), *axis));
  }
  return detail::moved_last(std::move(shape), (*axis + rank) % rank);
}

TensorView with_axis_last(const TensorView& view, std::optional<int> axis) {
  Shape shape = with_axis_last(view.shape(), axis);  // first, for its message
  return {view.memory(), view.dtype(), std::move(shape), with_axis_last(view.strides(), axis),
          view.offset()};
}

}  // namespace fp4lab::cli
