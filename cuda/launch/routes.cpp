#include "launch/routes.hpp"

#include <fmt/format.h>

#include "fp4lab/error.hpp"

namespace fp4lab::gpu {
namespace {

using detail::Datapath;

std::optional<MmaKind> fp8_kind(const Stored& a, const Stored& b) {
  const auto is_fp8 = [](const Stored& one) { return one.is_narrow && one.narrow != Narrow::e2m1; };
  if (!is_fp8(a) || !is_fp8(b)) return std::nullopt;
  if (a.narrow == Narrow::e4m3) {
    return b.narrow == Narrow::e4m3 ? MmaKind::e4m3_e4m3 : MmaKind::e4m3_e5m2;
  }
  return b.narrow == Narrow::e4m3 ? MmaKind::e5m2_e4m3 : MmaKind::e5m2_e5m2;
}

/// Blackwell's block-scaled instruction that is the model's, if there is one.
std::optional<MmaKind> scaled_kind(const Stored& a, const Stored& b,
                                   const detail::Instruction& instruction) {
  using enum detail::OperandKind;
  const auto is = [&](detail::OperandKind operands) {
    return instruction == detail::instruction_of(Accumulation::blackwell, operands);
  };
  if (is(nvfp4)) return MmaKind::nvfp4;
  if (is(mxfp4) && a.block_cols.value % 32 == 0 && b.block_cols.value % 32 == 0)
    return MmaKind::mxfp4;
  return is(microscaled) ? fp8_kind(a, b) : std::nullopt;
}

std::optional<MmaKind> kind_for(GemmRoute route, const Stored& a, const Stored& b,
                                const detail::Method& method) {
  if (route == GemmRoute::wgmma) {
    const bool plain = !a.has_inner_scales && !b.has_inner_scales;
    return plain && method.accumulation == Accumulation::hopper ? fp8_kind(a, b) : std::nullopt;
  }
  const std::optional<MmaKind> kind = scaled_kind(a, b, method.instruction);
  const bool offered = kind != MmaKind::mxfp4 && kind != MmaKind::e5m2_e5m2;
  return route != GemmRoute::cublaslt || offered ? kind : std::nullopt;
}

std::string_view accepted_by(GemmRoute route) {
  if (route == GemmRoute::wgmma) return "FP8 without scales along K, under the model 'hopper'";
  if (route == GemmRoute::cublaslt) {
    return "NVFP4, and MXFP8 or FP8 with at most one operand in E5M2, under the model 'blackwell'";
  }
  return "NVFP4, MXFP4, and MXFP8 or FP8, under the model 'blackwell'";
}

}  // namespace

std::string route_obstacle(Gpu& gpu, GemmRoute route) {
  const GpuInfo& info = gpu.info();
  const auto needs = [&](Feature feature, std::string_view targets) {
    if (has(info.architecture, feature)) return std::string();
    return fmt::format("it needs {}, and {} runs the {} code", targets, info.name,
                       name_of(info.architecture));
  };
  if (route == GemmRoute::mma_sync) return needs(Feature::scaled_mma_sync, "sm_120a");
  if (route == GemmRoute::tcgen05) return needs(Feature::tcgen05, "sm_100a or sm_103a");
  if (route == GemmRoute::wgmma) return needs(Feature::wgmma, "sm_90a");
  if (route != GemmRoute::cublaslt) return "";
  if (info.capability < 100) return "it needs compute capability 10.0 or later";
  return gpu.library_version() ? "" : "libcublasLt.so cannot be loaded; see LD_LIBRARY_PATH";
}

Choice choose_route(Gpu& gpu, const Stored& a, const Stored& b, const detail::Method& method,
                    const GemmSettings& settings, const std::string& operand_names) {
  if (method.instruction.datapath == Datapath::exact) {
    throw InputError("the GPU kernels lack the accumulation model 'exact'; use the device cpu");
  }
  if (settings.route == GemmRoute::portable) return {};
  const bool named = settings.route != GemmRoute::automatic;
  const GemmRoute route = named ? settings.route : GemmRoute::mma_sync;
  const std::string obstacle = route_obstacle(gpu, route);
  const std::optional<MmaKind> kind = kind_for(route, a, b, method);
  const bool one_chain = settings.split_k == 1 && settings.promote_every == 0;
  if (obstacle.empty() && kind && one_chain) {
    return a.cols > 0 ? Choice{route, *kind} : Choice{};  // without K, there is only an epilogue
  }
  if (!named) return {};

  const std::string subject = fmt::format("the route '{}'", route_name(route));
  if (!obstacle.empty())
    throw DeviceError(fmt::format("{} is not available: {}", subject, obstacle));
  if (!kind) {
    throw SchemeError(fmt::format("{} lacks {} under the model '{}'. It takes {}", subject,
                                  operand_names, accumulation_name(method.accumulation),
                                  accepted_by(route)));
  }
  throw InputError(subject + " has neither split-K nor promotion; the route 'portable' has both");
}

}  // namespace fp4lab::gpu
