#pragma once

namespace fp4lab::cli {

/// Makes an interrupted run remove its unfinished files.
void install_signal_handlers();

}  // namespace fp4lab::cli
