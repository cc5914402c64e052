#include "fp4lab/device.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "fp4lab/error.hpp"
#include "fp4lab/gemm.hpp"
#include "runtime/gpu.hpp"
#include "scheme/suggest.hpp"
#include "scheme/values.hpp"

namespace fp4lab {
namespace {

constexpr std::array<std::string_view, 3> kKindNames = {"cpu", "cuda", "cuda-sim"};
constexpr std::array<std::string_view, 6> kRouteNames = {"auto",    "portable", "mma-sync",
                                                         "tcgen05", "cublaslt", "wgmma"};

std::size_t place_among(std::span<const std::string_view> names, std::string_view what,
                        std::string_view text) {
  const auto found = std::ranges::find(names, text);
  if (found != names.end()) return found - names.begin();
  throw InputError(fmt::format("unknown {0} '{1}' (the {0}s are {2}){3}", what,
                               detail::shortened(text), fmt::join(names, ", "),
                               detail::suggestion(text, names)));
}

}  // namespace

Device::Device(std::string_view text) {
  const std::string name = detail::normalized(text);
  const std::size_t colon = name.find(':');
  kind_ = static_cast<Kind>(place_among(kKindNames, "device", name.substr(0, colon)));
  if (colon == std::string::npos) return;
  if (kind_ != Kind::cuda_sim) {
    throw InputError(fmt::format(
        "in '{}', only cuda-sim takes an architecture; CUDA_VISIBLE_DEVICES chooses among GPUs",
        detail::shortened(text)));
  }
  architecture_ = gpu::kArchitectureNames.at(
      place_among(gpu::kArchitectureNames, "architecture", name.substr(colon + 1)));
}

std::string Device::name() const {
  return fmt::format("{}{}{}", kKindNames.at(static_cast<std::size_t>(kind_)),
                     architecture_.empty() ? "" : ":", architecture_);
}

void require_device(const Device& device) {
  if (device.kind() != Device::Kind::cpu) gpu::open_gpu(device);
}

std::string_view route_name(GemmRoute route) {
  return kRouteNames.at(static_cast<std::size_t>(route));
}

GemmRoute parse_route(std::string_view name) {
  return static_cast<GemmRoute>(place_among(kRouteNames, "route", detail::normalized(name)));
}

}  // namespace fp4lab
