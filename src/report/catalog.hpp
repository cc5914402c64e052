// What the formats, presets, keys, dialects and recipes are.
#pragma once

#include <span>
#include <string>

#include "fp4lab/recipe.hpp"
#include "fp4lab/scheme.hpp"
#include "numeric/format.hpp"
#include "report/records.hpp"
#include "report/table.hpp"

namespace fp4lab::report {

Records catalog_records();
std::string catalog_text(const Page& page);

/// One result a code, for formats of up to 16 bits.
Records format_records(const numeric::Format& format);
std::string format_text(const numeric::Format& format, const Page& page);

/// One result a scheme and key.
Records scheme_records(std::span<const Scheme> schemes);
std::string scheme_text(std::span<const Scheme> schemes, const Page& page);

/// One result a recipe and operand.
Records recipe_records(std::span<const Recipe> recipes);
std::string recipe_text(std::span<const Recipe> recipes, const Page& page);

}  // namespace fp4lab::report
