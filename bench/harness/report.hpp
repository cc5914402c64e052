#pragma once

#include "harness/suite.hpp"
#include "harness/timings.hpp"

namespace fp4lab::bench {

/// Prints the suite's tables as Markdown, without the rows whose subject was not timed.
void print_report(const Suite& suite, const Timings& timings);

}  // namespace fp4lab::bench
