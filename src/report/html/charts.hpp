// The pictures, as inline SVG. Each is empty if it has nothing finite to show.
#pragma once

#include <string>
#include <vector>

#include "analysis/cell_map.hpp"
#include "analysis/pareto.hpp"
#include "report/html/markup.hpp"

namespace fp4lab::report::html {

Markup pareto_chart(const std::vector<detail::Standing>& standings);

struct Series {
  std::string name;
  std::vector<double> y;  // one for each x
};

Markup line_chart(const std::vector<double>& x, const std::vector<Series>& series,
                  std::string_view x_title, std::string_view y_title);

struct Bar {
  std::string label;
  std::vector<double> parts;    // stacked, to the left of zero if negative
  std::string text{};           // at the right
  std::vector<double> range{};  // the two ends of a whisker, or nothing
};

/// Part i has the colour and the name `part_names[i]`; a single part needs none.
Markup bar_chart(const std::vector<Bar>& bars, const std::vector<std::string>& part_names,
                 std::string_view x_title);

/// A small one, to stand beside others.
Markup column_chart(std::string_view title, const std::vector<std::string>& labels,
                    const std::vector<double>& heights, std::string_view x_title,
                    std::string_view y_title);

/// The colours run from `low` to `high`, and a cell that is NaN stays blank.
struct ColourScale {
  std::string title;
  double low = 0;
  double high = 1;
};

Markup cell_picture(std::string_view title, const detail::CellMap& map, const ColourScale& colours,
                    double width);

}  // namespace fp4lab::report::html
