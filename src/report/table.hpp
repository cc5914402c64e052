// Aligned tables that fit a given width.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fp4lab::report {

/// Where text is shown.
struct Page {
  int width = 100;
  /// Off for a file or a pipe, where names stay whole so that they can be searched for.
  bool elides = false;
};

enum class Align : std::uint8_t { left, right };
enum class Need : std::uint8_t { required, optional };

struct Column {
  std::string title;
  Align align = Align::right;
  Need need = Need::required;
};

using Row = std::vector<std::string>;

/// What the first column holds. Only tensors' names may be shortened.
enum class Keys : std::uint8_t { names, whole };

struct Table {
  Keys keys = Keys::whole;
  std::vector<Column> columns{};
  std::vector<Row> rows{};
};

/// The room that a column of names keeps before anything else gives way.
inline constexpr int kNameWidth = 26;
inline constexpr int kGap = 2;

/// Where the table is too wide, this drops optional columns from the left, then shortens names,
/// and then continues below with the columns that are left. A name that would become ambiguous
/// is wrapped instead. Cells are made printable.
std::string render(Table table, const Page& page);

/// Whether the required columns fit side by side, with nothing shortened.
bool fits(const Table& table, const Page& page);

using Definitions = std::vector<std::pair<std::string, std::string>>;

/// Indented terms, each with its text wrapped beside it.
std::string render(const Definitions& definitions, const Page& page);

/// Printable, wrapped, and ending in a newline.
std::string paragraph(std::string_view text, const Page& page);

}  // namespace fp4lab::report
