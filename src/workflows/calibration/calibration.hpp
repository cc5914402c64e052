// The step of `quantize` between its choices and its writing: docs/reference/calibration.md.
#pragma once

#include "workflows/export/choices.hpp"
#include "workflows/settings/settings.hpp"

namespace fp4lab::workflows {

Settings calibration_settings(CalibrationSettings& settings);

/// Whether any weight is to be other than rounded to nearest.
bool chooses_codes(const CalibrationSettings& settings);

/// Throws InputError for a setting that would have no effect, or lacks another that it needs.
void require_calibration_fits(const QuantizeRequest& request, const Device& device);

/// All that it reads: the tensors, any text with the model's other files, and the parts to keep.
std::vector<std::filesystem::path> calibration_files(const CalibrationSettings& settings,
                                                     const Checkpoint& source);

/// These two calibrate and then write. One runs a model on a text. The other takes each weight
/// LAYER.w with the inputs LAYER.x beside it, and leaves the other entries alone.
Results write_calibrated_model(PreparedQuantize& job, const QuantizeRequest& request,
                               const Context& context);
Results write_calibrated_tensors(PreparedQuantize& job, const QuantizeRequest& request,
                                 const Context& context);

}  // namespace fp4lab::workflows
