// Other libraries' quantized models as inputs.
#pragma once

#include <string>

#include "cli/inputs/inputs.hpp"

namespace fp4lab::cli {

/// As `open_whole`, but where a folder plainly holds one model beside other files, that model.
/// Its configuration counts among the inputs.
Inputs open_model(const std::string& path, const ReadSettings& options = {});

/// Puts decoded weights in place of the codes and scales of each checkpoint, and says so.
void decode_models(Inputs& inputs, int threads);

}  // namespace fp4lab::cli
