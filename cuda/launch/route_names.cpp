#include <array>

#include "fp4lab/gemm.hpp"
#include "scheme/words.hpp"

namespace fp4lab {
namespace {

// In the order of GemmRoute.
constexpr std::array<std::string_view, 6> kRouteNames = {"auto",    "portable", "mma-sync",
                                                         "tcgen05", "cublaslt", "wgmma"};

}  // namespace

std::string_view route_name(GemmRoute route) {
  return kRouteNames.at(static_cast<std::size_t>(route));
}

GemmRoute parse_route(std::string_view name) {
  return static_cast<GemmRoute>(
      detail::choose_argument("route", detail::normalized(name), kRouteNames));
}

}  // namespace fp4lab
