// A stored weight against the one that it was made from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/audit/calibration_record.hpp"
#include "check/audit/measures.hpp"
#include "check/audit/replay.hpp"
#include "check/audit/transforms/transforms.hpp"
#include "checkpoint/config.hpp"
#include "fp4lab/check.hpp"

namespace fp4lab::checking::audit {

/// What a comparison needs to know of the whole model.
struct Reference {
  Reference(Originals found, const checkpoint::DeclaredMethods& declared, Replay replayed,
            CalibrationRecord record)
      : originals(std::move(found)),
        methods(declared),
        replay(std::move(replayed)),
        calibration(std::move(record)) {}

  Originals originals;
  checkpoint::DeclaredMethods methods;
  Replay replay;
  CalibrationRecord calibration;
  Transforms transforms{originals, methods.rotation};
};

/// The original of each of the reader's matrices, transposed if it is stored so. Nothing if the
/// shapes do not agree.
std::optional<std::vector<TensorView>> original_matrices(const WeightReader& reader,
                                                         const TensorView& original,
                                                         const detail::Executor& executor);

struct Comparison {
  Verdict verdict = Verdict::exact;
  std::vector<Finding> findings{};
  std::vector<Scheme> matches{};
  std::optional<ErrorStats> error{};
};

Comparison compare(const WeightReader& reader, RowRange matrix, const TensorView& original,
                   Reference& reference, const detail::Executor& executor);

/// `check` advises the author of a kernel, and has no measure of the harm. This puts its result in
/// terms of a checkpoint. `plain_db` is the SQNR of plain rounding.
Comparison from_check(CheckResult checked, const ErrorStats& error, double plain_db);

}  // namespace fp4lab::checking::audit
