#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "fp4lab/gemm.hpp"
#include "fp4lab/verdict.hpp"

namespace fp4lab {

struct GemmCheckResult {
  Verdict verdict = Verdict::exact;
  std::string summary{};  ///< The result in a sentence or two.
  std::vector<Finding> findings{};
  /// For each accumulation model that gives the same bits, the simplest settings that do.
  std::vector<GemmSettings> matches{};

  std::int64_t outputs = 0;
  /// How many outputs are beyond the bound for any order of summation, and the largest ratio of an
  /// error to its bound. Both are 0 if the verdict is `exact`.
  std::int64_t beyond_bound = 0;
  double worst_ratio = 0;
};

/// Judges `d`, which a kernel gave for `gemm(a, b, settings, epilogue)`. The output's type is that
/// of `d`, which may be F16 too; for BF16 that was widened, set `settings.output`. If `settings`
/// names a model, only that one is `exact`. Throws InputError as `gemm` does, except that a
/// transform which does not cancel is a finding.
[[nodiscard]] GemmCheckResult check_gemm(const QuantizedTensor& a, const QuantizedTensor& b,
                                         const TensorView& d, const GemmSettings& settings = {},
                                         const Epilogue& epilogue = {},
                                         const Options& options = {});

/// The same for `grouped_gemm`, with a result for each group.
[[nodiscard]] std::vector<GemmCheckResult> check_grouped_gemm(
    std::span<const QuantizedTensor> a, std::span<const QuantizedTensor> b,
    std::span<const TensorView> d, const GemmSettings& settings = {},
    std::span<const Epilogue> epilogues = {}, const Options& options = {});

/// The verdict with all its evidence, as `fp4lab check-gemm` prints it.
[[nodiscard]] std::string describe(const GemmCheckResult& result);

}  // namespace fp4lab
