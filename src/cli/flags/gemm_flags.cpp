#include "cli/flags/gemm_flags.hpp"

#include <limits>

#include "cli/flags/flags.hpp"
#include "io/context.hpp"

namespace fp4lab::cli {

GemmSettings gemm_settings(const Arguments& arguments) {
  constexpr std::int64_t kLargest = std::numeric_limits<int>::max();
  GemmSettings settings = {
      .split_k = integer_value(arguments, kSplitK, 1, kLargest).value_or(1),
      .promote_every = integer_value(arguments, kPromoteEvery, 0, kLargest).value_or(0),
      .output =
          choice_value(arguments, kOutputType, {"f32", "bf16"}) == 1 ? DType::bf16 : DType::f32};
  if (const std::optional<std::string> name = arguments.one(kAccumulate)) {
    settings.accumulation =
        io::with_context(kAccumulate.name, [&name] { return parse_accumulation(*name); });
  }
  if (const std::optional<std::string> name = arguments.one(kRoute)) {
    settings.route = io::with_context(kRoute.name, [&name] { return parse_route(*name); });
  }
  return settings;
}

}  // namespace fp4lab::cli
