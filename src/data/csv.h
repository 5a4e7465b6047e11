// CSV's cells and quotes, through libcsv. kiln's tables keep a row on one line, so these take a line.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::data {

using Cells = std::vector<std::string>;

/// The cells of a line, each without the spaces around it, and without the empty ones that spreadsheets add
/// at the end. A run of spaces is one separator. Nothing if a cell opens with a quote and ends without one.
std::optional<Cells> cells_of(std::string_view line, char separator);

/// Takes a cell in quotes off the front of `line`, whatever follows it. Nothing if it is not closed.
std::optional<std::string> take_quoted(std::string_view& line);

/// `text` as a cell in quotes.
std::string in_quotes(std::string_view text);

}  // namespace kiln::data
