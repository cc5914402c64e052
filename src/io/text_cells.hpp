// The characters, lines, cells and numbers of a text file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fp4lab::io {

/// UTF-16 becomes UTF-8 in `buffer`; other text only loses its byte order mark.
std::string_view plain_text(std::string_view bytes, std::string& buffer);

/// Removes the first line, however it ends.
std::string_view take_line(std::string_view& text);

/// Without the spaces around it, or a comment after '#'.
std::string_view without_comment(std::string_view line);

/// Cells keep their quotes but not the spaces around them. The separator ' ' is any run of blanks.
void split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells);

std::string_view unquoted(std::string_view cell);

/// As C, Python, Fortran, R and spreadsheets print one. Nothing unless it is the whole cell.
std::optional<double> parse_cell(std::string_view cell, char decimal_mark);

}  // namespace fp4lab::io
