#include "io/formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "fp4lab/error.hpp"
#include "io/stored_type.hpp"
#include "io/text_cells.hpp"
#include "io/utf8.hpp"
#include "numeric/float_mode.hpp"

namespace fp4lab::io {
namespace {

constexpr std::size_t kMostHeadings = 20;
constexpr std::size_t kSampleBytes = 1 << 16;
constexpr std::size_t kLongestStart = 1 << 24;
constexpr const char* kOneMark = "use one decimal mark, and no thousands separators";

bool is_number(std::string_view cell) {
  return parse_cell(cell).has_value();
}

/// A cell that holds the row's first value, as "[1.5" and "row 3: 1.5" do, is no label.
bool may_be_label(std::string_view cell) {
  const Cells words = split_cells(cell, ' ');
  const bool follows_mark =
      words.size() > 1 && words[words.size() - 2].find_last_of(":=") != std::string_view::npos;
  return cell.find_first_of("[(") != 0 && !(follows_mark && is_number(words.back())) &&
         !std::ranges::all_of(words, is_number);
}

/// Numbers and gaps, perhaps after a label.
bool is_row(std::string_view line, char separator) {
  const Cells cells = split_cells(line, separator);
  // Between blanks, words before a number are far more often prose.
  const bool has_label =
      separator == ' ' ? line.starts_with('"') && !is_number(cells[0]) : may_be_label(cells[0]);
  const auto rest = std::span(cells).subspan(has_label ? 1 : 0);
  return (separator == ' ' || cells.size() > 1) && std::ranges::any_of(rest, is_number) &&
         std::ranges::all_of(rest, [](auto cell) { return cell.empty() || is_number(cell); });
}

struct TextRows {
  std::vector<TextLine> lines;  // from the first row of numbers on
  char separator = 0;           // 0 if there is no such row; `lines` are then all of them
  TextLine heading{};           // the line above, if its number is not 0
  std::size_t empty = 0;        // lines of separators alone, which are left out

  [[nodiscard]] Cells cells(const TextLine& line) const {
    return split_cells(line.text, separator);
  }

  void take_heading(std::ptrdiff_t count) {
    if (count > 0) heading = lines[count - 1];
    lines.erase(lines.begin(), lines.begin() + count);
  }
};

TextRows find_rows(std::string_view text) {
  TextRows rows = {split_lines(text)};
  rows.empty = std::erase_if(rows.lines, [](const TextLine& line) {
    return line.text.find_first_not_of(" \t,;\"") == std::string_view::npos;
  });
  for (std::size_t i = 0; i < rows.lines.size() && i <= kMostHeadings; ++i) {
    for (const char separator : {';', '|', ',', '\t', ' '}) {
      if (!is_row(rows.lines[i].text, separator)) continue;
      // "step,100" above the table is a title.
      const Cells cells = split_cells(rows.lines[i].text, separator);
      const TextLine& next = rows.lines[std::min(i + 1, rows.lines.size() - 1)];
      if (!is_number(cells[0]) && split_cells(next.text, separator).size() != cells.size()) break;
      rows.separator = separator;
      rows.take_heading(static_cast<std::ptrdiff_t>(i));
      return rows;
    }
  }
  return rows;
}

[[noreturn]] void refuse_cell(const TextLine& line, std::size_t column, std::string_view cell) {
  throw InputError(fmt::format("line {}, column {}: '{}' is not a number{}", line.number,
                               column + 1, valid_utf8(cell.substr(0, 40)),
                               cell.find(',') < cell.size() ? fmt::format("; {}", kOneMark) : ""));
}

/// If half of the cells are numbers, the others were meant to be, and the line is no heading.
void refuse_damaged_row(const TextLine& line, char separator) {
  const Cells cells = split_cells(line.text, separator);
  const auto bad =
      std::ranges::find_if(cells, [](auto cell) { return !cell.empty() && !is_number(cell); });
  if (bad != cells.end() && 2 * std::ranges::count_if(cells, is_number) >= std::ssize(cells))
    refuse_cell(line, bad - cells.begin(), *bad);
}

[[noreturn]] void refuse_rowless(const std::vector<TextLine>& lines) {
  if (lines.empty()) throw InputError("the file is empty, or has only blanks and comments");
  const auto& [first, number] = lines[0];
  if (first.find("j)") < first.size()) throw InputError("complex values are not supported");
  if (first.find('[') < first.size()) {
    throw InputError(
        "this seems to be a printed array or list, which may be rounded or shortened; use "
        "np.savetxt");
  }
  for (const TextLine& line : std::span(lines).first(std::min(lines.size(), kMostHeadings))) {
    for (const char separator : {';', ',', ' '}) refuse_damaged_row(line, separator);
  }
  throw InputError(fmt::format("this is text, but not a table of numbers: line {} begins '{}'",
                               number, valid_utf8(first.substr(0, 40))));
}

/// Whether they are `first`, `first` + 1 and so on.
bool counts_from(std::int64_t first, std::span<const std::string_view> cells) {
  return std::ranges::all_of(cells, [&](auto cell) { return cell == std::to_string(first++); });
}

bool has_fractions(const TextRows& rows, std::size_t row) {
  const std::string_view text = rows.lines[row].text;
  return text.find_first_of(rows.separator == ',' ? ".e" : ".e,") < text.size();
}

/// pandas heads the columns 0, 1, 2 and so on, after a cell for the index if it writes that.
bool starts_with_column_numbers(const TextRows& rows, std::vector<std::string>& notes) {
  Cells cells = rows.cells(rows.lines[0]);
  const bool has_titles =
      rows.heading.number > 0 && rows.cells(rows.heading).size() == cells.size();
  if (cells.back().empty()) cells.pop_back();
  if (rows.lines.size() < 2) return false;
  const auto index = [&rows](std::size_t row) {
    return parse_cell(rows.cells(rows.lines[row])[0]);
  };
  // An empty corner above an index marks a heading, whatever numbers it has.
  if (cells[0].empty() && rows.lines.size() > 2 && index(1) == 0 && index(2) == 1) return true;
  if (has_titles && !cells[0].empty()) return false;
  if (!is_number(cells[0])) return counts_from(0, std::span(cells).subspan(1));
  if (!counts_from(0, cells)) return false;
  if (cells.size() > 1 && has_fractions(rows, 1)) return true;
  notes.push_back(fmt::format(
      "line {} is read as values; if pandas wrote it as a heading, save with header=False",
      rows.lines[0].number));
  return false;
}

/// The columns of values: not those that name the rows, or that only separators make.
std::vector<std::size_t> value_columns(const TextRows& rows, const Cells& titles, bool is_numbered,
                                       std::vector<std::string>& notes) {
  std::vector<bool> is_used;  // for each column, up to the last that is
  const auto mark_used = [&is_used](const Cells& cells) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      if (cells[column].empty()) continue;
      is_used.resize(std::max(is_used.size(), column + 1));
      is_used[column] = true;
    }
    return cells[0];
  };
  Cells first;
  for (const TextLine& line : rows.lines) first.push_back(mark_used(rows.cells(line)));
  // A column with a title is there even if it has only gaps.
  if (titles.size() == rows.cells(rows.lines[0]).size()) mark_used(titles);
  if (!is_numbered && titles.size() >= is_used.size())
    refuse_damaged_row(rows.heading, rows.separator);

  const std::size_t width = is_used.size();
  const bool counts = counts_from(0, first) || counts_from(1, first);
  const bool seems_index = counts && first.size() > 2 && has_fractions(rows, 0);
  // pandas leaves the title of its index empty, and R leaves it out.
  const bool is_index =
      titles.size() >= width
          ? seems_index || titles[0].empty() || (is_numbered && !is_number(titles[0]))
          : titles.size() + 1 == width && (is_numbered || counts);
  const bool names_rows =
      width > 1 && is_used[0] && (is_index || std::ranges::none_of(first, is_number));
  if (names_rows) {
    notes.emplace_back("the first column names the rows, and is left out");
  } else if (width > 1 && seems_index) {
    notes.emplace_back(
        "the first column is read as values; if pandas wrote it as an index, save with "
        "index=False");
  }
  std::vector<std::size_t> columns;
  for (std::size_t column = names_rows ? 1 : 0; column < width; ++column) {
    // Tabs may be doubled to align the columns.
    if (is_used[column] || (!columns.empty() && rows.separator != '\t')) columns.push_back(column);
  }
  return columns;
}

void require_whole_row(const TextRows& rows, const TextLine& line, const Cells& cells,
                       std::size_t width) {
  if (cells.size() < width) {
    const auto wider = std::ranges::find_if(
        rows.lines, [&](const TextLine& other) { return rows.cells(other).size() >= width; });
    const TextLine& other = wider != rows.lines.end() ? *wider : rows.heading;
    throw InputError(
        fmt::format("the rows differ in length: line {} has {} cells, and line {} has {}",
                    line.number, cells.size(), other.number, rows.cells(other).size()));
  }
  // A column of "0,05" would otherwise be read as two of whole numbers.
  if (rows.separator == ',' && cells.size() == 2 && cells[1].size() > 1 && cells[1][0] == '0' &&
      line.text.find_first_of(".e") == std::string_view::npos && is_number(cells[1])) {
    throw InputError(
        fmt::format("line {}: the comma seems to be a decimal mark; use a point", line.number));
  }
}

Buffer<std::byte> read_values(const TextRows& rows, const std::vector<std::size_t>& columns,
                              std::vector<std::string>& notes) {
  const numeric::DefaultFloatMode float_mode;
  require_decodable(static_cast<std::int64_t>(rows.lines.size() * columns.size() * sizeof(double)));
  Buffer<std::byte> values;
  std::int64_t gaps = 0;
  bool has_point = false;
  bool has_comma = false;
  for (const TextLine& line : rows.lines) {
    const Cells cells = rows.cells(line);
    require_whole_row(rows, line, cells, columns.back() + 1);
    std::size_t at = values.size();
    values.resize(at + columns.size() * sizeof(double));
    for (const std::size_t column : columns) {
      const std::string_view cell = cells[column];
      const std::optional<double> number = parse_cell(cell);
      if (!number && !cell.empty()) refuse_cell(line, column, cell);
      gaps += number ? 0 : 1;
      has_point = has_point || cell.find('.') < cell.size();
      has_comma = has_comma || cell.find(',') < cell.size();
      const double value = number.value_or(std::numeric_limits<double>::quiet_NaN());
      std::memcpy(&values[at], &value, sizeof value);
      at += sizeof value;
    }
    if (has_point && has_comma) {
      throw InputError(
          fmt::format("line {}: the numbers have points and commas; {}", line.number, kOneMark));
    }
  }
  if (gaps > 0)
    notes.push_back(
        fmt::format("empty cells are read as NaN, as pandas writes it; there are {}", gaps));
  return values;
}

struct Table {
  Buffer<std::byte> values;  // doubles
  Shape shape;
  std::vector<std::string> notes;
};

Table read_table(std::string_view bytes) {
  const std::string text = plain_text(bytes);
  TextRows rows = find_rows(text);
  if (rows.separator == 0) refuse_rowless(rows.lines);
  std::vector<std::string> notes;
  if (rows.empty > 0)
    notes.push_back(fmt::format("rows of empty cells are left out; there are {}", rows.empty));
  const bool is_numbered = starts_with_column_numbers(rows, notes);
  if (is_numbered) rows.take_heading(1);
  Cells titles;
  if (rows.heading.number > 0) {
    titles = rows.cells(rows.heading);
    notes.push_back(fmt::format("the values start on line {}; what is above is taken as a heading",
                                rows.lines[0].number));
  }
  const std::vector<std::size_t> columns = value_columns(rows, titles, is_numbered, notes);
  Shape shape = {std::ssize(rows.lines), std::ssize(columns)};
  if (shape[0] == 1 || shape[1] == 1) shape = {value_count(shape)};
  return {read_values(rows, columns, notes), shape, notes};
}

}  // namespace

bool is_text(std::string_view bytes) {
  return std::ranges::none_of(plain_text(bytes.substr(0, kSampleBytes)), [](char letter) {
    return static_cast<unsigned char>(letter) < ' ' && letter != '\t' && letter != '\n';
  });
}

bool is_table(std::string_view bytes) {
  if (!is_text(bytes)) return false;
  std::string text = plain_text(bytes.substr(0, kSampleBytes));
  TextRows rows = find_rows(text);
  // Only the headings and two rows matter, but rows of 100,000 values are ordinary.
  if (bytes.size() > kSampleBytes && rows.lines.size() <= kMostHeadings + 2) {
    text = plain_text(bytes.substr(0, kLongestStart));
    if (bytes.size() > kLongestStart) text.resize(text.find_last_of(" \t,;|\n") + 1);
    rows = find_rows(text);
  }
  if (rows.separator == 0) return false;
  return rows.lines.size() > 1 ? is_row(rows.lines[1].text, rows.separator)
                               : std::ranges::count_if(rows.cells(rows.lines[0]), is_number) > 1;
}

bool is_only_a_table(std::string_view bytes) {
  if (!is_table(bytes)) return false;
  const std::string text = plain_text(bytes);
  const TextRows rows = find_rows(text);
  return std::ranges::all_of(
      rows.lines, [&rows](const TextLine& line) { return is_row(line.text, rows.separator); });
}

Listing list_table(const FileContent& file, const std::optional<Shape>& shape) {
  Table table = read_table(file.bytes);
  // A list may be folded in any way, but a matrix keeps its rows.
  if (shape &&
      (value_count(*shape) != value_count(table.shape) ||
       (table.shape.size() > 1 && (shape->empty() || shape->back() % table.shape[1] != 0)))) {
    throw InputError(fmt::format("it holds {} values, which do not fit the shape {}",
                                 shape_text(table.shape), shape_text(*shape)));
  }
  const auto decode = [size = table.values.size()](std::span<const std::byte> bytes) {
    Buffer<std::byte> values = read_table(as_text(bytes)).values;
    if (values.size() != size) throw InputError("the file has changed since it was opened");
    return values;
  };
  return {.entries = {{{name_of(file), "F64", shape.value_or(table.shape), file.path.string()},
                       {.bytes = std::ssize(file.bytes), .decode = decode}}},
          .notes = std::move(table.notes)};
}

}  // namespace fp4lab::io
