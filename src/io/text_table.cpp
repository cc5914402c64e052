#include "io/text_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "fp4lab/error.hpp"
#include "io/stored_type.hpp"
#include "io/text_cells.hpp"
#include "io/utf8.hpp"

namespace fp4lab::io {
namespace {

using Cells = std::vector<std::string_view>;

constexpr std::size_t kMostHeadings = 20;
constexpr std::size_t kSampleBytes = 1 << 16;
constexpr std::size_t kLongestStart = 1 << 24;

struct Line {
  std::string_view text;
  std::int64_t number = 0;
};

/// The lines that hold anything but blanks, separators and comments.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text) {}

  std::optional<Line> next() {
    while (!rest_.empty()) {
      const Line line = {without_comment(take_line(rest_)), ++number_};
      if (line.text.find_first_not_of(" \t,;\"") != std::string_view::npos) return line;
      empty_rows_ += line.text.empty() ? 0 : 1;
    }
    return std::nullopt;
  }

  /// How many lines of separators alone have been passed over.
  [[nodiscard]] std::int64_t empty_rows() const { return empty_rows_; }

 private:
  std::string_view rest_;
  std::int64_t empty_rows_ = 0;
  std::int64_t number_ = 0;
};

Cells cells_of(const Line& line, char separator) {
  Cells cells;
  split_cells(line.text, separator, cells);
  return cells;
}

bool is_number(std::string_view cell) {
  return parse_cell(cell, '.') || parse_cell(cell, ',');
}

bool is_empty(std::string_view cell) {
  return unquoted(cell).empty();
}

/// A cell that holds the row's first value, as "[1.5" and "row 3: 1.5" do, is no label.
bool may_be_label(std::string_view cell, char separator) {
  if (cell.starts_with('"')) return true;
  // Between blanks, words before a number are far more often prose.
  if (separator == ' ' || cell.find_first_of("[(") == 0) return false;
  const Cells words = cells_of({cell}, ' ');
  const bool follows_mark =
      words.size() > 1 && words[words.size() - 2].find_last_of(":=") != std::string_view::npos;
  return !is_number(words.back()) || !(follows_mark || std::ranges::all_of(words, is_number));
}

/// Numbers and gaps, perhaps after a label.
bool is_row(const Cells& cells, char separator) {
  const auto fits = [](std::string_view cell) { return is_empty(cell) || is_number(cell); };
  const auto rest =
      std::span(cells).subspan(!fits(cells[0]) && may_be_label(cells[0], separator) ? 1 : 0);
  return std::ranges::all_of(rest, fits) && std::ranges::any_of(rest, is_number);
}

/// The separator under which the line is a row.
std::optional<char> separator_of(const Line& line) {
  for (const char separator : {';', '|', ',', '\t'}) {
    const Cells cells = cells_of(line, separator);
    if (cells.size() > 1 && is_row(cells, separator)) return separator;
  }
  return is_row(cells_of(line, ' '), ' ') ? std::optional(' ') : std::nullopt;
}

struct Start {
  std::optional<Line> heading;  // the last
  Line first;
  char separator;
  Lines rest;
};

std::optional<Start> find_start(std::string_view text) {
  Lines lines(text);
  std::optional<Line> heading;
  for (std::size_t count = 0; count <= kMostHeadings; ++count) {
    const std::optional<Line> line = lines.next();
    if (!line) break;
    if (const std::optional<char> separator = separator_of(*line)) {
      // "step,100" above the table is a title.
      const Cells cells = cells_of(*line, *separator);
      const std::optional<Line> next = Lines(lines).next();
      if (is_number(cells[0]) || !next || cells_of(*next, *separator).size() == cells.size()) {
        return Start{heading, *line, *separator, lines};
      }
    }
    heading = line;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_cell(const Line& line, std::size_t column, std::string_view cell,
                              char decimal_mark = '.') {
  const bool has_two_marks = cell.find(decimal_mark == '.' ? ',' : '.') != std::string_view::npos;
  throw InputError(
      fmt::format("line {}, column {}: '{}' is not a number{}", line.number, column + 1,
                  valid_utf8(cell.substr(0, 40)),
                  has_two_marks ? "; use one decimal mark, and no thousands separators" : ""));
}

/// If half of the cells are numbers, the others were meant to be.
void refuse_damaged_row(const Line& line, const Cells& cells) {
  const auto bad = std::ranges::find_if_not(cells, is_number);
  if (bad == cells.end() || 2 * std::ranges::count_if(cells, is_number) < std::ssize(cells)) return;
  refuse_cell(line, bad - cells.begin(), *bad);
}

bool is_index(std::string_view cell, std::int64_t index) {
  return unquoted(cell) == std::to_string(index);
}

struct Table {
  Buffer<std::byte> values;  // doubles
  Shape shape;
  std::vector<std::string> notes;
};

class TableReader {
 public:
  explicit TableReader(const Start& start) : separator_(start.separator), heading_(start.heading) {
    Lines rest = start.rest;
    rows_.push_back(start.first);
    while (const std::optional<Line> line = rest.next()) rows_.push_back(*line);
    if (rest.empty_rows() > 0)
      note(fmt::format("rows of empty cells are left out; there are {}", rest.empty_rows()));
  }

  Table read() && {
    take_numbered_heading();
    if (heading_) titles_ = cells_of(*heading_, separator_);
    survey();
    check_heading();
    read_values(kept_columns());
    return std::move(table_);
  }

 private:
  void note(std::string text) { table_.notes.push_back(std::move(text)); }

  [[nodiscard]] bool has_fractions(const Line& line) const {
    return line.text.find_first_of(separator_ == ',' ? ".e" : ".e,") != std::string_view::npos;
  }

  /// pandas heads the columns 0, 1, 2 and so on, after a cell for the index if it writes that.
  void take_numbered_heading() {
    const Cells cells = cells_of(rows_[0], separator_);
    const std::size_t first = is_number(cells[0]) ? 0 : 1;
    if (rows_.size() < 2) return;
    for (std::size_t i = first; i < cells.size(); ++i) {
      if (!is_index(cells[i], static_cast<std::int64_t>(i - first))) return;
    }
    if (first == 0 && heading_ && cells_of(*heading_, separator_).size() == cells.size()) return;
    if (first == 0 && (cells.size() == 1 || !has_fractions(rows_[1]))) {
      note(fmt::format(
          "line {} is read as values; if pandas wrote it as a heading, save with header=False",
          rows_[0].number));
      return;
    }
    heading_ = rows_[0];
    is_numbered_ = true;
    rows_.erase(rows_.begin());
  }

  void survey() {
    const std::string_view first_label = unquoted(cells_of(rows_[0], separator_)[0]);
    const std::int64_t first_index = first_label == "1" ? 1 : 0;
    for (std::int64_t index = first_index; const Line& row : rows_) {
      split_cells(row.text, separator_, cells_);
      has_labels_ = has_labels_ && !is_number(cells_[0]);
      counts_rows_ = counts_rows_ && is_index(cells_[0], index++);
      mark_used(cells_);
      for (const std::string_view cell : cells_) {
        if (cell.find(',') != std::string_view::npos && is_number(cell)) decimal_mark_ = ',';
      }
    }
    // A column with a title is there even if it has only gaps.
    if (titles_.size() == cells_of(rows_[0], separator_).size()) mark_used(titles_);
  }

  void mark_used(const Cells& cells) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      if (is_empty(cells[column])) continue;
      if (column >= is_used_.size()) is_used_.resize(column + 1);
      is_used_[column] = true;
    }
  }

  /// A first row with a bad value must not pass for a heading.
  void check_heading() {
    if (!heading_) return;
    if (!is_numbered_ && titles_.size() >= is_used_.size()) refuse_damaged_row(*heading_, titles_);
    note(fmt::format("the values start on line {}; what is above is taken as a heading",
                     rows_[0].number));
  }

  bool first_column_names_rows() {
    if (is_used_.size() < 2 || !is_used_[0]) return false;
    const std::size_t width = is_used_.size();
    const bool counts = counts_rows_ && rows_.size() > 2 && has_fractions(rows_[0]);
    // pandas leaves the title of its index empty, and R leaves it out.
    const bool is_untitled = titles_.size() == width
                                 ? is_empty(titles_[0]) || (is_numbered_ && !is_number(titles_[0]))
                                 : titles_.size() == width - 1 && (is_numbered_ || counts_rows_);
    if (has_labels_ || is_untitled || (counts && titles_.size() == width)) return true;
    if (counts)
      note(
          "the first column is read as values; if pandas wrote it as an index, save with "
          "index=False");
    return false;
  }

  std::vector<std::size_t> kept_columns() {
    const bool has_index = first_column_names_rows();
    if (has_index) note("the first column names the rows, and is left out");
    std::vector<std::size_t> kept;
    for (std::size_t column = has_index ? 1 : 0; column < is_used_.size(); ++column) {
      // Tabs may be doubled to align the columns.
      if (is_used_[column] || (!kept.empty() && separator_ != '\t')) kept.push_back(column);
    }
    return kept;
  }

  /// A column of "0,05" would otherwise be read as two of whole numbers.
  void refuse_split_decimals(const Line& row) const {
    if (separator_ != ',' || cells_.size() != 2 || has_fractions(row)) return;
    if (cells_[1].size() < 2 || !cells_[1].starts_with('0') || !is_number(cells_[1])) return;
    throw InputError(
        fmt::format("line {}: the comma seems to be a decimal mark; use a point", row.number));
  }

  void require_width(const Line& row) {
    if (cells_.size() >= is_used_.size()) return;
    const auto is_wider = [&](const Line& other) {
      return cells_of(other, separator_).size() > cells_.size();
    };
    const auto wider = std::ranges::find_if(rows_, is_wider);
    const Line& other = wider != rows_.end() ? *wider : heading_.value_or(row);
    throw InputError(
        fmt::format("the rows differ in length: line {} has {} cells, and line {} has {}",
                    row.number, cells_.size(), other.number, cells_of(other, separator_).size()));
  }

  void read_values(const std::vector<std::size_t>& columns) {
    std::int64_t gaps = 0;
    for (const Line& row : rows_) {
      split_cells(row.text, separator_, cells_);
      require_width(row);
      refuse_split_decimals(row);
      require_decodable(static_cast<std::int64_t>(rows_.size() * columns.size() * sizeof(double)));
      std::size_t at = table_.values.size();
      table_.values.resize(at + columns.size() * sizeof(double));
      for (const std::size_t column : columns) {
        const std::optional<double> number = parse_cell(cells_[column], decimal_mark_);
        if (!number && !is_empty(cells_[column]))
          refuse_cell(row, column, cells_[column], decimal_mark_);
        gaps += number ? 0 : 1;
        const double value = number.value_or(std::numeric_limits<double>::quiet_NaN());
        std::memcpy(&table_.values[at], &value, sizeof value);
        at += sizeof value;
      }
    }
    if (gaps > 0)
      note(fmt::format("empty cells are read as NaN, as pandas writes it; there are {}", gaps));
    table_.shape = {std::ssize(rows_), std::ssize(columns)};
    if (rows_.size() == 1 || columns.size() == 1) table_.shape = {value_count(table_.shape)};
  }

  char separator_;
  char decimal_mark_ = '.';
  std::optional<Line> heading_;
  bool is_numbered_ = false;  // the heading
  Cells titles_;
  std::vector<Line> rows_;
  std::vector<bool> is_used_;  // for each column, up to the last that is
  bool has_labels_ = true;     // the first column has no number
  bool counts_rows_ = true;    // it counts from 0 or 1
  Cells cells_;
  Table table_;
};

[[noreturn]] void refuse_rowless(std::string_view text) {
  const std::optional<Line> line = Lines(text).next();
  if (!line) throw InputError("the file is empty, or has only blanks and comments");
  if (line->text.find('[') != std::string_view::npos) {
    throw InputError(
        "this seems to be a printed array or list, which may be rounded or shortened; use "
        "np.savetxt");
  }
  if (line->text.find("j)") != std::string_view::npos)
    throw InputError("complex values are not supported");
  Lines lines(text);
  for (std::size_t count = 0; count <= kMostHeadings; ++count) {
    const std::optional<Line> next = lines.next();
    if (!next) break;
    for (const char separator : {';', ',', ' '})
      refuse_damaged_row(*next, cells_of(*next, separator));
  }
  throw InputError(fmt::format("this is text, but not a table of numbers: line {} begins '{}'",
                               line->number, valid_utf8(line->text.substr(0, 40))));
}

Table read_table(std::string_view bytes) {
  std::string buffer;
  const std::string_view text = plain_text(bytes, buffer);
  const std::optional<Start> start = find_start(text);
  if (!start) refuse_rowless(text);
  return TableReader(*start).read();
}

}  // namespace

bool is_text(std::string_view bytes) {
  std::string buffer;
  return std::ranges::none_of(plain_text(bytes.substr(0, kSampleBytes), buffer), [](char letter) {
    return static_cast<unsigned char>(letter) < ' ' && letter != '\t' && letter != '\n' &&
           letter != '\r';
  });
}

bool is_table(std::string_view bytes) {
  if (!is_text(bytes)) return false;
  // A heading can be as long as a row, and rows of 100,000 values are ordinary.
  std::string buffer;
  std::string_view text = plain_text(bytes.substr(0, kLongestStart), buffer);
  if (bytes.size() > kLongestStart) text = text.substr(0, text.find_last_of(" \t,;|\r\n"));
  std::optional<Start> start = find_start(text);
  if (!start) return false;
  if (const std::optional<Line> next = start->rest.next())
    return is_row(cells_of(*next, start->separator), start->separator);
  return std::ranges::count_if(cells_of(start->first, start->separator), is_number) > 1;
}

bool is_only_a_table(std::string_view bytes) {
  if (!is_table(bytes)) return false;
  std::string buffer;
  std::optional<Start> start = find_start(plain_text(bytes, buffer));
  if (!start) return false;
  while (const std::optional<Line> line = start->rest.next()) {
    if (!is_row(cells_of(*line, start->separator), start->separator)) return false;
  }
  return true;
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
