// Where one tensor's error under one scheme comes from.
#pragma once

#include <string>

#include "fp4lab/analyze.hpp"
#include "io/json.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

io::JsonObject detail_record(const ErrorDetail& detail);
std::string detail_text(const ErrorDetail& detail, const Page& page);

}  // namespace fp4lab::report
