// The SQNR of many tensors or layers under several schemes or recipes, and its pictures.
#pragma once

#include <string>
#include <vector>

#include "report/html/document.hpp"
#include "report/labels.hpp"

namespace fp4lab::report::html {

/// With more schemes, a page shows its featured ones.
inline constexpr std::size_t kMostColumns = 8;

struct ComparedLine {
  std::string name;
  std::vector<double> sqnr_db;  // one a column
  Labels labels{};
};

struct Comparison {
  std::string noun;     // "tensor" or "layer"
  std::string measure;  // "SQNR", or "SQNR of y"
  std::vector<std::string> columns{};
  std::vector<ComparedLine> lines{};
  LabelNames labels{};
  std::size_t all_columns = 0;  // if only some are shown
};

/// Lines by columns, coloured. Many lines are grouped by their names, without the numbers.
Markup heat_map(const Comparison& comparison);
/// How to read it.
std::string heat_map_note(const Comparison& comparison);
/// The same for each line by itself, if `heat_map` groups them and they are not too many.
Section each_line_section(const Comparison& comparison);

/// Mean SQNR along a label such as `step`, if one is a number.
Section steps_section(const std::vector<Comparison>& comparisons);
/// The same along the number of the block, if the names have one.
Section depth_section(const std::vector<Comparison>& comparisons);

/// "The worst tensor is…", with a space before it; or nothing if there is only one.
std::string worst_sentence(const Comparison& comparison);

}  // namespace fp4lab::report::html
