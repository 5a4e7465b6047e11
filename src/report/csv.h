#pragma once

#include "kiln/table.h"

namespace kiln::report {

/// RFC 4180, with LF line ends. Text that a spreadsheet would run as a formula gets an apostrophe in front.
std::string csv_of(const Table& table);

/// One more row of such a file.
std::string csv_line(const std::vector<Cell>& row);

}  // namespace kiln::report
