#include "report/html/tables.hpp"

#include "text/numbers.hpp"

namespace fp4lab::report::html {
namespace {

Markup table_cell(const std::string& text, const Column& column, int shade) {
  constexpr std::size_t kLongestLine = 56;
  if (column.align == Align::left) {
    return text.size() > kLongestLine ? markup("<td class=\"t long\">{}", breakable(text))
                                      : markup("<td class=t>{}", text);
  }
  return shade == kUsualShade ? markup("<td>{}", text) : markup("<td class=d{}>{}", shade, text);
}

}  // namespace

Markup table(const Table& table, std::size_t all_rows, const Shades& shades) {
  constexpr std::size_t kMostBytes = 1'100'000;  // a page has three large tables at most
  if (table.rows.empty()) return {};
  Markup head;
  for (const Column& column : table.columns) {
    head += markup(column.align == Align::left ? "<th class=t>{}</th>" : "<th>{}</th>",
                   breakable(column.title));
  }
  Markup body;
  std::size_t row = 0;
  for (; row < std::min(table.rows.size(), kMostRows) && body.source.size() < kMostBytes; ++row) {
    body += markup("<tr>");
    for (std::size_t col = 0; col < table.columns.size(); ++col) {
      body += table_cell(table.rows[row][col], table.columns[col],
                         shades ? shades(row, col) : kUsualShade);
    }
  }
  Markup whole = markup(
      "<div class=rows tabindex=0><table><thead><tr>{}</thead>\n<tbody>{}</tbody></table></div>\n",
      head, body);
  all_rows = std::max(all_rows, table.rows.size());
  if (row == all_rows) return whole;
  return whole + note(fmt::format("These are the first {} of {} rows. JSON and CSV have them all.",
                                  text::with_commas(static_cast<std::int64_t>(row)),
                                  text::with_commas(static_cast<std::int64_t>(all_rows))));
}

}  // namespace fp4lab::report::html
