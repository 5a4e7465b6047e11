#include "report/html.h"

#include <cmath>

namespace kiln::report {

std::string format_number(double value) {
  if (std::isnan(value)) return "–";
  return std::abs(value) >= 1e4 && std::abs(value) < 1e12 ? fmt::format("{:.0f}", value)
                                                          : fmt::format("{:.4g}", value);
}

Html card(std::string_view title, const Html& content) {
  return Html(R"(<div class="card"><h3>{}</h3>{}</div>)", title, content);
}

Html table_of(const Table& table, size_t bar_column) {
  Html head;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const bool is_number = !table.rows.empty() && std::holds_alternative<double>(table.rows[0][i]);
    head += Html(R"(<th class="{}">{}</th>)", is_number ? "number" : "", table.columns[i]);
  }
  Html body;
  for (const std::vector<Cell>& row : table.rows) {
    Html cells;
    for (size_t i = 0; i < row.size(); ++i) {
      const double* number = std::get_if<double>(&row[i]);
      if (number == nullptr) {
        cells += Html("<td><bdi>{}</bdi></td>", std::get<std::string>(row[i]));
      } else if (i == bar_column && !std::isnan(*number)) {
        cells += Html(R"(<td class="number bar" style="--share:{0:.1f}%">{0:.1f}</td>)", *number);
      } else {
        cells += Html(R"(<td class="number">{}</td>)", format_number(*number));
      }
    }
    body += Html("<tr>{}</tr>\n", cells);
  }
  return Html("<table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table>", head, body);
}

std::string document(std::string_view title, const Html& body) {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{}</title>
<style>
{}</style>
{}
</html>
)",
                     escaped(title), style_sheet(), body.markup());
}

}  // namespace kiln::report
