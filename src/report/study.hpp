// The reports of `study`.
#pragma once

#include <string>

#include "report/records.hpp"
#include "report/table.hpp"
#include "study/results.hpp"

namespace fp4lab::report {

/// One result for each tensor or layer and each candidate. They refer to `results`.
Records study_records(const study::Results& results);
/// The lists "summary" and "attribution" of those, as tables of their own.
Records summary_records(const study::Results& results);
Records attribution_records(const study::Results& results);

/// "SQNR", or "SQNR of y".
std::string study_measure(const study::Study& study);
/// On the items that are in no mean; empty if there are none.
std::string left_out_note(const study::Results& results);
Table summary_table(const study::Results& results);
Table attribution_table(const study::Results& results, std::size_t gap);
/// "nvfp4 gains 2.31 dB on mxfp4: 1.20 from the scale rule, …"
std::string gap_sentence(const study::Results& results, std::size_t gap);

std::string study_text(const study::Results& results, const Page& page);

}  // namespace fp4lab::report
