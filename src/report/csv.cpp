#include "report/csv.h"

#include <fmt/format.h>

#include <cmath>

#include "data/csv.h"

namespace kiln::report {
namespace {

std::string field_of(const Cell& cell) {
  if (const double* number = std::get_if<double>(&cell)) {
    const int digits = *number == std::round(*number) ? 15 : 9;  // Counts stay whole.
    return std::isnan(*number) ? "" : fmt::format("{:.{}g}", *number, digits);
  }
  std::string text = std::get<std::string>(cell);
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, 1, '\'');
  return text.find_first_of(",;\"\t\r\n") == std::string::npos ? text : data::in_quotes(text);
}

std::string line_of(const auto& cells) {
  std::string line;
  for (const auto& cell : cells) line += field_of(cell) + (&cell == &cells.back() ? '\n' : ',');
  return line;
}

}  // namespace

std::string csv_line(const std::vector<Cell>& row) { return line_of(row); }

std::string csv_of(const Table& table) {
  std::string text = line_of(table.columns);
  for (const std::vector<Cell>& row : table.rows) text += line_of(row);
  return text;
}

}  // namespace kiln::report
